import { ALL_VISION_FAMILIES } from "../../support/files.js";
import { testFamilies } from "./runs.js";

testFamilies(ALL_VISION_FAMILIES);
