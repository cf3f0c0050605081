/** A full disk rings often, and passes back to back would leave no time for anything else. */
const LEAST_GAP_MS = 25;

/** The wait between passes, which a reload or a disk short of space may cut short. */
export class Alarm {
  private hasRung = false;
  private cutShort: (() => void) | undefined;

  constructor(private readonly stop: AbortSignal) {
    stop.addEventListener('abort', () => this.ring());
  }

  ring(): void {
    if (!this.hasRung) {
      this.cutShort?.();
    }
    this.hasRung = true;
  }

  /** False once it is time to stop. */
  async wait(ms: number): Promise<boolean> {
    await new Promise((resolve) => {
      const timer = setTimeout(resolve, this.hasRung ? LEAST_GAP_MS : ms);
      this.cutShort = () => {
        clearTimeout(timer);
        resolve(undefined);
      };
    });
    this.hasRung = false;
    return !this.stop.aborted;
  }
}
