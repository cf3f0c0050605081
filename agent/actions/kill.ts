/** Ends a task's process tree. The only place that signals a task. */
import { signalProcess } from '../linux/signal.js';
import type { Process } from '../model/process.js';
import type { ProcessTree } from '../tasks/process-tree.js';
import { messageOf } from '../text/errors.js';
import { formatDuration } from '../text/format.js';

/** A process that outlasts SIGKILL for this long is stuck in the kernel, or is being started again and again. */
const GIVE_UP_MS = 5000;

export type Progress = 'dying' | 'dead' | { readonly failure: string };

/** SIGTERM at once; then, as the caller keeps advancing it, SIGKILL in rounds. Never SIGSTOP: `su` would stop too. */
export class Killing {
  private readonly seen = new Set<number>();
  private forcedAtMs: number | undefined;
  private failure: string | undefined;

  constructor(
    readonly tree: ProcessTree,
    readonly startMs: number,
    private graceMs: number,
  ) {}

  /** Returns why one of `members` could not be signalled. */
  begin(members: readonly Process[]): string | undefined {
    this.signal(members, 'SIGTERM');
    return this.failure;
  }

  endGrace(): void {
    this.graceMs = 0;
  }

  advance(nowMs: number): Progress {
    const alive = this.tree.current();
    if (alive.length === 0) {
      return 'dead';
    }
    if (nowMs - this.startMs >= this.graceMs) {
      this.forcedAtMs ??= nowMs;
      this.signal(alive, 'SIGKILL');
    } else {
      // One forked just before its parent died has had no SIGTERM. A living parent's new child may be its clean-up.
      const pids = new Set(alive.map(({ pid }) => pid));
      this.signal(
        alive.filter(({ pid, parent }) => !this.seen.has(pid) && !pids.has(parent)),
        'SIGTERM',
      );
      for (const pid of pids) {
        this.seen.add(pid);
      }
    }
    if (this.forcedAtMs !== undefined && nowMs - this.forcedAtMs > GIVE_UP_MS) {
      this.failure ??= `its processes are still there ${formatDuration(GIVE_UP_MS)} after SIGKILL`;
    }
    return this.failure === undefined ? 'dying' : { failure: this.failure };
  }

  private signal(members: readonly Process[], signal: 'SIGTERM' | 'SIGKILL'): void {
    for (const member of members) {
      this.seen.add(member.pid);
      try {
        signalProcess(member, signal);
      } catch (error) {
        this.failure ??= messageOf(error);
      }
    }
  }
}
