export { asTransformersLoads } from "./tokenizer.js";
