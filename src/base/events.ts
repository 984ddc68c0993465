/** What a long operation tells its caller. The command prints these on standard error. */
export type ProgressEvent =
  | { type: "note" | "warning"; message: string }
  | { type: "progress"; label: string; done: number; total: number; detail?: string };

export type Notify = (event: ProgressEvent) => void;

export interface Hooks {
  onProgress?: Notify;
}

export const silent: Notify = () => {};
