/** The branches that wait for a tool or a user to reply. They keep their pages in the cache, and are in no batch. */
import type { CachedSequence } from "../model/nn/pages.js";
import type { Branch, Continuation } from "./branches.js";

/** The branches that ended their turns on one sequence. */
interface Pause {
  sequence: CachedSequence;
  /** The position of the sequence's next token. */
  position: number;
  /** A branch has null until its reply comes. */
  replies: Map<Branch, Continuation | null>;
}

/** `isKept` says that other branches still wait on the sequence. */
type Resumed = Omit<Pause, "replies"> & { replies: Continuation[]; isKept: boolean };

export class Pauses {
  private pauses: Pause[] = [];
  private readonly failures: { branch: Branch; error: unknown }[] = [];
  private hasNews = false;
  private onNews?: () => void;

  /** Pauses those of `next` that wait for a reply, and returns whether there are any. */
  add(sequence: CachedSequence, position: number, next: readonly (Continuation & { branch: Branch })[]): boolean {
    const replies: Pause["replies"] = new Map();
    for (const { branch, later } of next) {
      if (!later) continue;
      replies.set(branch, null);
      // The branch may have been aborted by the time that its reply comes.
      void later
        .then(
          (reply) => replies.has(branch) && replies.set(branch, reply),
          (error: unknown) => replies.has(branch) && this.failures.push({ branch, error }),
        )
        .then(() => this.wake());
    }
    if (replies.size > 0) this.pauses.push({ sequence, position, replies });
    return replies.size > 0;
  }

  sequences(): { sequence: CachedSequence; branches: Branch[] }[] {
    return this.pauses.map(({ sequence, replies }) => ({ sequence, branches: [...replies.keys()] }));
  }

  /** Settles when a reply has come or failed, or `wake` has been called, since the last `takeReplies`. */
  anyNews(): Promise<void> {
    return new Promise((resolve) => {
      this.onNews = resolve;
      if (this.hasNews) resolve();
    });
  }

  wake(): void {
    this.hasNews = true;
    this.onNews?.();
  }

  takeFailures(): { branch: Branch; error: unknown }[] {
    return this.failures.splice(0);
  }

  /** Removes and returns the replies that have come, in the order of their branches. */
  takeReplies(): Resumed[] {
    this.hasNews = false;
    const resumed = this.pauses.flatMap(({ replies, ...place }) => {
      const come = [...replies].flatMap(([branch, reply]) => (reply && replies.delete(branch) ? [reply] : []));
      return come.length > 0 ? [{ ...place, replies: come, isKept: replies.size > 0 }] : [];
    });
    this.pauses = this.pauses.filter(({ replies }) => replies.size > 0);
    return resumed;
  }

  /** Forgets the branches that `isAborted` picks, and returns the sequences on which no branch waits any more. */
  abort(isAborted: (branch: Branch) => boolean): CachedSequence[] {
    for (const { replies } of this.pauses) {
      for (const branch of replies.keys()) if (isAborted(branch)) replies.delete(branch);
    }
    const unused = this.pauses.filter(({ replies }) => replies.size === 0);
    this.pauses = this.pauses.filter(({ replies }) => replies.size > 0);
    return unused.map(({ sequence }) => sequence);
  }
}
