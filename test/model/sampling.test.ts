/** Windows, recurrent states and experts through the sampler's cache: forks, written tags and prompts in pieces. */
import { describe, it } from "vitest";
import { FAMILIES, TEXT_FAMILIES } from "../support/files.js";
import { ENGINES } from "../support/models.js";
import { expectSamplerToAgree } from "./text-parity.js";

describe.each(ENGINES)("sampler and trainer agree on %s", (_, engine) => {
  it.each(TEXT_FAMILIES.filter((family) => !FAMILIES.includes(family)))("%s", (family) =>
    expectSamplerToAgree(family, engine),
  );
});
