import { constants } from "node:os";

/** The reason for stopping when the process gets SIGINT or SIGTERM. */
export class Interrupted extends Error {
  readonly status: number;

  constructor(signal: NodeJS.Signals) {
    super(`Stopped by ${signal}.`);
    this.status = 128 + constants.signals[signal];
  }
}

/**
 * Turns SIGINT and SIGTERM into an abort, once `arm` has been called. Before that there is nothing to save, so a signal
 * ends the process at once, even during a long native call.
 */
export function interruption(): { signal: AbortSignal; arm(): void } {
  const controller = new AbortController();
  const stop = (name: NodeJS.Signals): void => controller.abort(new Interrupted(name));
  const arm = (): void => {
    if (!process.listeners("SIGINT").includes(stop)) process.on("SIGINT", stop).on("SIGTERM", stop);
  };
  return { signal: controller.signal, arm };
}
