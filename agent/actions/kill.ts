/** Ends a task's process tree. The only place that signals a task. */
import { signalProcess } from '../linux/signal.js';
import type { Process } from '../model/process.js';
import type { ProcessTree } from '../tasks/process-tree.js';
import { messageOf } from '../text/errors.js';
import { formatDuration } from '../text/format.js';

/** A process that outlasts SIGKILL for this long is stuck in the kernel, or is being started again and again. */
const GIVE_UP_MS = 5000;

/** `never begun`: the task ended by itself while its kill was put off. */
export type Progress = 'dying' | 'dead' | 'never begun' | { readonly failure: string };

/** SIGTERM at once; then, as the caller keeps advancing it, SIGKILL in rounds. Never SIGSTOP: `su` would stop too. */
export class Killing {
  private readonly seen = new Set<number>();
  private forcedAtMs: number | undefined;
  private failure: string | undefined;
  private mayBegin: ((nowMs: number) => boolean) | undefined;
  private begunMs: number | undefined;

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

  /** In place of `begin`: it begins in the first round that `mayBegin` allows, and its grace runs from then. */
  putOff(mayBegin: (nowMs: number) => boolean): void {
    this.mayBegin = mayBegin;
  }

  get isPutOff(): boolean {
    return this.mayBegin !== undefined;
  }

  /** It loses the rest of its grace, and is put off no longer. */
  endGrace(): void {
    this.graceMs = 0;
    this.mayBegin &&= () => true;
  }

  advance(nowMs: number): Progress {
    const alive = this.tree.current();
    if (alive.length === 0) {
      return this.isPutOff ? 'never begun' : 'dead';
    }
    if (this.mayBegin) {
      if (this.mayBegin(nowMs)) {
        this.mayBegin = undefined;
        this.begunMs = nowMs;
        this.begin(alive);
      }
      return 'dying';
    }
    if (nowMs - (this.begunMs ?? this.startMs) >= this.graceMs) {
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
