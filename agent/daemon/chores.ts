/** Work that the daemon does again and again. A failure is reported when it begins, and the work is tried again. */
import { messageOf } from '../text/errors.js';

export class Chores {
  private readonly failures = new Map<string, string>();

  constructor(private readonly onFailure: (reason: string) => void) {}

  isFailing(what: string): boolean {
    return this.failures.has(what);
  }

  async attempt(what: string, work: () => Promise<void>): Promise<void> {
    try {
      await work();
      this.failures.delete(what);
    } catch (error) {
      const reason = `${what} failed: ${messageOf(error)}`;
      if (this.failures.get(what) !== reason) {
        this.onFailure(reason);
      }
      this.failures.set(what, reason);
    }
  }
}
