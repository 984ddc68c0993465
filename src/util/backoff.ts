/**
 * Limits that are lowered when memory runs out. The shortage may pass, as when another process caused it, so the limits
 * before are tried again after some successes. Each failure doubles that wait, so that a lasting one costs few retries.
 */
export class Backoff<Limits> {
  private readonly lowered: Limits[] = [];
  private patience = 4;
  private successes = 0;

  constructor(private readonly planned: Limits) {}

  get limits(): Limits {
    return this.lowered.at(-1) ?? this.planned;
  }

  get isLowered(): boolean {
    return this.lowered.length > 0;
  }

  lower(limits: Limits): void {
    this.lowered.push(limits);
    this.patience *= 2;
    this.successes = 0;
  }

  succeed(): void {
    if (++this.successes % this.patience === 0) this.lowered.pop();
  }
}
