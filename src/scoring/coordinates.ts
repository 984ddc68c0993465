/**
 * Coordinates in text: lists of an even count of numbers in square brackets, read as x, y, x, y. Tasks read nothing
 * else as a position, so moving these lists between frames is all that it takes to hide a model's frame from them.
 */
import type { Size } from "../images/picture.js";

const INNERMOST_LIST = /\[([^[\]]*)\]/g;
const NUMBER = /^[-+]?(\d{1,12}(\.\d{0,20})?|\.\d{1,20})$/;

/** Parses the text between one pair of brackets. Returns undefined unless it is a list of coordinates. */
function numbersOf(inside: string): number[] | undefined {
  const parts = inside.split(",").map((part) => part.trim());
  return parts.length % 2 === 0 && parts.every((part) => NUMBER.test(part)) ? parts.map(Number) : undefined;
}

/** Every list of coordinates in the text, in order. */
export function coordinateLists(text: string): number[][] {
  return Array.from(text.matchAll(INNERMOST_LIST), ([, inside = ""]) => numbersOf(inside)).filter((list) => !!list);
}

/** The text with its coordinates moved from one frame to another, and rounded to `decimals`. */
export function moveCoordinates(text: string, from: Size, to: Size, decimals = 6): string {
  return text.replace(INNERMOST_LIST, (whole, inside: string) => {
    const moved = numbersOf(inside)?.map((value, i) => {
      const side = i % 2 === 0 ? "width" : "height";
      return Number(((value * to[side]) / from[side]).toFixed(decimals));
    });
    return moved ? `[${moved.join(", ")}]` : whole;
  });
}

/** The text with `mark` in place of each list of coordinates, which leaves the shape of an answer. */
export function maskCoordinates(text: string, mark: string): string {
  return text.replace(INNERMOST_LIST, (whole, inside: string) => (numbersOf(inside) ? mark : whole));
}
