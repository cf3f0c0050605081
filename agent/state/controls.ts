/** The operator's brakes. They are a file that only the agent's user can write, read again just before each action. */

import { isUnchanged, statThrough } from '../linux/stat.js';
import type { FileStat } from '../model/file.js';
import { parseState, readState, writeState } from './files.js';

const FILE = 'controls.json';

interface Brakes {
  pausedUntilMs: number;
  /** By a task's path: until when. */
  holds: Map<string, number>;
}

export class Controls {
  private stat: FileStat | undefined;
  private brakes: Brakes = { pausedUntilMs: 0, holds: new Map() };

  constructor(private readonly stateDir: string) {}

  current(): Brakes {
    const stat = statThrough(`${this.stateDir}/${FILE}`);
    if (stat ? !isUnchanged(stat, this.stat) : this.stat) {
      this.stat = stat;
      const { pausedUntilMs, holds } = (parseState(readState(this.stateDir, FILE)) ?? {}) as Record<string, unknown>;
      const entries = Object.entries(holds ?? {}).filter((hold): hold is [string, number] => Number.isFinite(hold[1]));
      this.brakes = { pausedUntilMs: Number(pausedUntilMs) || 0, holds: new Map(entries) };
    }
    return this.brakes;
  }

  isPaused(nowMs: number): boolean {
    return this.current().pausedUntilMs > nowMs;
  }

  update(nowMs: number, change: (brakes: Brakes) => void): void {
    const brakes = this.current();
    change(brakes);
    const holds = Object.fromEntries([...brakes.holds].filter(([, untilMs]) => untilMs > nowMs));
    writeState(this.stateDir, FILE, JSON.stringify({ pausedUntilMs: brakes.pausedUntilMs, holds }));
  }
}
