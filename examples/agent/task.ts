/** Trains the agent of agent.ts on the calculator's word problems. docs/agents.md explains it. */
import { defineTask } from "grpo-ma";
import calculator from "../calculator.js";
import { solve } from "./agent.js";

export default defineTask<{ question: string; answer: number }>({
  rollout: ({ row, ...endpoint }) => solve(row.question, endpoint),
  rewards: {
    accuracy: ({ row, result = "" }) => result.replaceAll(",", "").match(/\d+/g)?.includes(`${row.answer}`) ?? false,
  },
  generate: calculator.generate,
});
