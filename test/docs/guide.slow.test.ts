import { expect, it } from "vitest";
import { runPage } from "../support/manual.js";

it("the guide runs from init to an exported model", () => {
  expect(runPage("guide.md")).toMatch(
    /Wrote task.ts.*people\/checkpoint-1.*"place":"[^"]*people.csv.*runs\/rates.*Reply: .*people-model/s,
  );
});
