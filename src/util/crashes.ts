/**
 * Keeps a user's code on this thread from ending the process in the middle of a run. A call of `process.exit`, a throw
 * from a callback and an unhandled rejection each stop the work in good order, so that it can save its last whole step.
 */
import { AsyncLocalStorage } from "node:async_hooks";
import { syncBuiltinESMExports } from "node:module";
import { inspect } from "node:util";
import { UserError } from "./errors.js";

interface Guard {
  stop(error: UserError): void;
  ended: Promise<unknown>;
  hasCrashed?: boolean;
}

/** The guards of the work that started the running code, outermost first. The host program's own code has none. */
const enclosing = new AsyncLocalStorage<Guard[]>();
const active = new Set<Guard>();
let uninstall: (() => void) | undefined;

const ownGuards = (): Guard[] => enclosing.getStore()?.filter((guard) => active.has(guard)) ?? [];

/** An error that names what happened, and the innermost place on `cause`'s stack that is not in Node itself. */
function crash(what: string, cause: unknown): UserError {
  const place = cause instanceof Error ? cause.stack?.match(/^ +at (?!.*\bnode:|.*<anonymous>\)).*/m)?.[0] : undefined;
  return new UserError(place ? `${what}\n${place}` : what, { cause });
}

function stopAll(guards: Iterable<Guard>, error: UserError): void {
  for (const guard of guards) {
    guard.hasCrashed = true;
    guard.stop(error);
  }
}

function install(): () => void {
  const realExit = process.exit;
  let isInHandler = false;

  function exit(code?: number | string | null): never {
    const guards = ownGuards();
    if (guards.length === 0) return realExit(code);
    const call = new Error(`process.exit(${code ?? ""}) was called before the work was done.`);
    Error.captureStackTrace(call, exit);
    const error = crash(call.message, call);
    stopAll(guards, error);
    // The caller's next line must not run. A throw from a handler of uncaught errors would end the process, though.
    if (isInHandler) return undefined as never;
    throw error;
  }

  function onUncaught(thrown: unknown, origin: string): void {
    if (process.listenerCount("uncaughtException") > 1) {
      // The program has a handler of its own, which runs next and decides.
      isInHandler = true;
      process.nextTick(() => (isInHandler = false));
      return;
    }
    const what = origin === "unhandledRejection" ? "A rejected promise was not handled" : "An error was not caught";
    const error = crash(`${what}: ${thrown instanceof Error ? thrown.message : inspect(thrown)}`, thrown);
    const own = ownGuards();
    stopAll(own.length > 0 ? own : active, error);
    if (own.length > 0) return;
    // The fault is the host program's. It still ends the process, once all the work has stopped.
    void Promise.all(Array.from(active, (guard) => guard.ended)).then(() => {
      uninstall?.();
      process.nextTick(() => {
        throw thrown;
      });
    });
  }

  process.exit = exit;
  // This reaches code that has imported `exit` by name.
  syncBuiltinESMExports();
  process.prependListener("uncaughtException", onUncaught);
  return () => {
    if (process.exit === exit) process.exit = realExit;
    syncBuiltinESMExports();
    process.off("uncaughtException", onUncaught);
    enclosing.disable();
    uninstall = undefined;
  };
}

/** Runs `work`, and calls `stop` if it, or anything that it starts, would end the process. */
export function guardingProcess<T>(stop: Guard["stop"], work: () => Promise<T>): Promise<T> {
  uninstall ??= install();
  const guard: Guard = { stop, ended: Promise.resolve() };
  active.add(guard);
  const result = enclosing.run([...ownGuards(), guard], work);
  guard.ended = result.catch(() => {});
  return result.finally(() => {
    // Code that has crashed once has often left timers that will do so again, so its guard stays.
    if (!guard.hasCrashed) active.delete(guard);
    if (active.size === 0) uninstall?.();
  });
}
