/** The branches that wait for a tool or a user. They keep their place in the cache, and are in no pass. */
import type { CachedSequence } from "../model/nn/pages.js";
import type { Branch, Continuation } from "./branches.js";

/** Branches that ended their turns on one sequence. Each is null until its reply comes. */
interface Pause {
  sequence: CachedSequence;
  /** That of the next token. */
  position: number;
  replies: Map<Branch, Continuation | null>;
}

/** `isKept` says that other branches still wait on the sequence. */
type Resumed = Omit<Pause, "replies"> & { replies: Continuation[]; isKept: boolean };

export class Pauses {
  private pauses: Pause[] = [];
  private failure?: { error: unknown };
  private hasNews = false;
  private wake?: () => void;

  /** Takes those of `next` that go on later, and returns whether there are any. */
  add(sequence: CachedSequence, position: number, next: readonly (Continuation & { branch: Branch })[]): boolean {
    const replies: Pause["replies"] = new Map();
    for (const { branch, later } of next) {
      if (!later) continue;
      replies.set(branch, null);
      void later
        .then(
          (reply) => replies.set(branch, reply),
          (error: unknown) => {
            this.failure ??= { error };
          },
        )
        .then(() => {
          this.hasNews = true;
          this.wake?.();
        });
    }
    if (replies.size > 0) this.pauses.push({ sequence, position, replies });
    return replies.size > 0;
  }

  branches(): Branch[] {
    return this.pauses.flatMap(({ replies }) => [...replies.keys()]);
  }

  /** Settles once `take` has something to give or to throw. */
  anyReply(): Promise<void> {
    return new Promise((resolve) => {
      this.wake = resolve;
      if (this.hasNews) resolve();
    });
  }

  /** The replies that have come, in the order of their branches. */
  take(): Resumed[] {
    if (this.failure) throw this.failure.error;
    this.hasNews = false;
    const resumed = this.pauses.flatMap(({ replies, ...place }) => {
      const come = [...replies].flatMap(([branch, reply]) => (reply && replies.delete(branch) ? [reply] : []));
      return come.length > 0 ? [{ ...place, replies: come, isKept: replies.size > 0 }] : [];
    });
    this.pauses = this.pauses.filter(({ replies }) => replies.size > 0);
    return resumed;
  }
}
