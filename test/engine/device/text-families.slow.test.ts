import { ALL_TEXT_FAMILIES } from "../../support/files.js";
import { testFamilies } from "./runs.js";

testFamilies(ALL_TEXT_FAMILIES);
