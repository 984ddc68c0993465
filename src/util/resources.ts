/** Things that are freed together, last first. It stands in for `DisposableStack`, which Node 20 lacks. */
export class Resources implements Disposable {
  private held: Disposable[] = [];

  use<T extends Disposable>(resource: T): T {
    this.held.push(resource);
    return resource;
  }

  defer(free: () => void): void {
    this.use({ [Symbol.dispose]: free });
  }

  /** Hands everything over to `holder`, which frees it when it is disposed itself. */
  moveTo<T extends object>(holder: T): T & Disposable {
    const moved = new Resources();
    [moved.held, this.held] = [this.held, []];
    return Object.assign(holder, { [Symbol.dispose]: () => moved[Symbol.dispose]() });
  }

  [Symbol.dispose](): void {
    for (const resource of this.held.splice(0).reverse()) resource[Symbol.dispose]();
  }
}
