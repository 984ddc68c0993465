/** The thread in which answers are parsed and compared, so that the work can be stopped. */
import { parentPort } from "node:worker_threads";
import { verdictOn } from "./equivalence.js";

parentPort?.on("message", ([answer, gold]: [string, string]) => parentPort?.postMessage(verdictOn(answer, gold)));
parentPort?.postMessage("ready");
