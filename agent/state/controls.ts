/** The operator's holds and pause. They are a file that only the agent's user can write, read again just before each action. */
import { isUnchanged, statThrough } from '../linux/stat.js';
import type { AgentEvent } from '../model/event.js';
import type { FileStat } from '../model/file.js';
import { parseState, readState, writeState } from './files.js';

const FILE = 'controls.json';
const MAX_EVENTS = 50;

export interface Control {
  readonly pausedUntilMs: number;
  /** By a task's path: until when. */
  readonly holds: ReadonlyMap<string, number>;
  /** The last few changes to either, for a daemon to pass on. */
  readonly events: readonly AgentEvent[];
}

export const NO_CONTROL: Control = { pausedUntilMs: 0, holds: new Map(), events: [] };

export class Controls {
  private stat: FileStat | undefined;
  private control: Control | undefined;

  constructor(private readonly stateDir: string) {}

  /** As last read. That will do for counting 100,000 tasks, and never for acting on one. */
  known(): Control {
    return this.control ?? this.current();
  }

  current(): Control {
    const stat = statThrough(`${this.stateDir}/${FILE}`);
    if (!this.control || (stat ? !isUnchanged(stat, this.stat) : this.stat)) {
      this.stat = stat;
      const { pausedUntilMs, holds, events } = (parseState(readState(this.stateDir, FILE)) ?? {}) as Record<
        string,
        unknown
      >;
      const entries = Object.entries(holds ?? {}).filter((hold): hold is [string, number] => Number.isFinite(hold[1]));
      this.control = {
        pausedUntilMs: Number(pausedUntilMs) || 0,
        holds: new Map(entries),
        events: Array.isArray(events) ? events.filter(isEvent) : [],
      };
    }
    return this.control;
  }

  isPaused(nowMs: number): boolean {
    return this.current().pausedUntilMs > nowMs;
  }

  update(nowMs: number, change: (control: Control) => Control): void {
    const { pausedUntilMs, holds, events } = change(this.current());
    const lasting = Object.fromEntries([...holds].filter(([, untilMs]) => untilMs > nowMs));
    writeState(
      this.stateDir,
      FILE,
      JSON.stringify({ pausedUntilMs, holds: lasting, events: events.slice(-MAX_EVENTS) }),
    );
  }
}

function isEvent(value: unknown): value is AgentEvent {
  const { id, time, type, reason } = (value ?? {}) as Partial<AgentEvent>;
  return [id, time, type, reason].every((field) => typeof field === 'string');
}
