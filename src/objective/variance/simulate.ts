export { type SimulationOptions, simulateAdvantageVariance } from "./formulas.js";
