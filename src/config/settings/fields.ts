/**
 * The kinds of value that settings have. A setting's description is its flag's help. For one that is no plain value,
 * `.meta({ flag })` says how it is written on the command line: "repeated", "pairs", "json" or "none".
 */
import { z } from "zod";

export const text = z.string().min(1);
export const whole = (least: number) => z.int().min(least);
export const positive = z.number().positive();
export const fromZero = z.number().min(0);
export const fraction = z.number().min(0).lt(1);
export const sources = z.union([text, z.array(text).min(1)]);
