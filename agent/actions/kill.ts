/** Ends a task's process tree. The only place that signals a task. */
import { signalProcess } from '../linux/signal.js';
import type { Process } from '../model/process.js';
import { messageOf } from '../text/errors.js';
import { formatDuration } from '../text/format.js';

/** A task that writes this much more after SIGTERM is not shutting down. */
const GRACE_BYTES = 2 ** 20;
/** A process that outlasts SIGKILL for this long is stuck in the kernel, or is being started again and again. */
const GIVE_UP_MS = 5000;
const MAX_REMEMBERED = 65_536;

/** SIGTERM at once; then, as the caller keeps advancing it, SIGKILL in rounds. Never SIGSTOP: `su` would stop too. */
export class Kill {
  /** Set once the tree is known not to end. */
  failure: string | undefined;
  private readonly seen = new Map<number, Process>();
  private forcedAtMs: number | undefined;

  constructor(
    tree: Process[],
    readonly startMs: number,
    readonly startBytes: number,
    private graceMs: number,
  ) {
    this.signal(tree, 'SIGTERM');
  }

  /** Everything that was ever in the tree. A member's orphans can be found only through it. */
  get members(): Process[] {
    return [...this.seen.values()];
  }

  hurry(): void {
    this.graceMs = 0;
  }

  /** `tree` is what is left of it now. */
  advance(tree: Process[], nowMs: number, sizeBytes: number): void {
    if (nowMs - this.startMs >= this.graceMs || sizeBytes - this.startBytes >= GRACE_BYTES) {
      this.forcedAtMs ??= nowMs;
    }
    // One forked just before its parent died has had no SIGTERM. A living parent's new child may be its clean-up.
    const pids = new Set(tree.map(({ pid }) => pid));
    if (this.forcedAtMs === undefined) {
      this.signal(
        tree.filter(({ pid, parent }) => !this.seen.has(pid) && !pids.has(parent)),
        'SIGTERM',
      );
    }
    this.signal(tree, this.forcedAtMs === undefined ? undefined : 'SIGKILL');
    if (this.forcedAtMs !== undefined && nowMs - this.forcedAtMs > GIVE_UP_MS) {
      this.failure ??= `its processes are still there ${formatDuration(GIVE_UP_MS)} after SIGKILL`;
    }
  }

  private signal(tree: Process[], signal: 'SIGTERM' | 'SIGKILL' | undefined): void {
    for (const member of tree) {
      if (this.seen.size < MAX_REMEMBERED) {
        this.seen.set(member.pid, member);
      }
      try {
        if (signal) {
          signalProcess(member, signal);
        }
      } catch (error) {
        this.failure ??= messageOf(error);
      }
    }
  }
}
