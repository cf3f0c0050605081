/** The kills in progress. Each has its own clock, and goes on whether or not its task can still be measured. */
import type { Killing } from '../../actions/kill.js';
import type { Cause, Notice } from '../../model/action.js';
import type { Measurement } from '../../model/measurement.js';
import { pathOf } from '../../model/task.js';
import { isLimit, leftForNextRun, limitedBytes } from '../../policy/limits.js';
import type { Context } from '../../tasks/context.js';
import { inspect } from '../../tasks/inspect.js';
import { measureTask } from '../../tasks/task-files.js';
import { messageOf } from '../../text/errors.js';
import { labelOf } from './reports.js';
import type { Outlet, RunningInspection, TaskReporter } from './task-reporter.js';

/** A task that writes this much more after SIGTERM is not shutting down. */
const GRACE_BYTES = 2 ** 20;
/** Growth during a kill beyond this is from a writer that the kill does not reach. */
const LEAK_BYTES = 64 * 2 ** 20;
/** A kill that has been put off begins anyway after so much growth. */
const PUT_OFF_BYTES = 256 * 2 ** 20;
const MEASURE_MS_PER_FILE = 0.02;
/** A kill is followed closely at first, and less so as it drags on. */
const WAIT = { leastMs: 0.25, mostMs: 20, shareOfAge: 1 / 8 };

/** A task that is to die. */
export interface KillOrder {
  readonly inspection: RunningInspection;
  readonly cause: Cause;
  /** Where others share the task, only the logs of these names are trimmed. */
  readonly only: readonly string[] | undefined;
}

interface InProgress extends KillOrder {
  readonly killing: Killing;
  readonly notice: Notice | undefined;
  dueMs: number;
  measureAtMs: number;
  /** The task's size when it was first signalled. */
  signalledAtBytes: number;
}

export class Kills {
  /** By each task's path, the one that has waited longest first. */
  private readonly inProgress = new Map<string, InProgress>();

  constructor(
    private readonly context: Context,
    private readonly outlet: Outlet,
    private readonly reporter: TaskReporter,
  ) {}

  /** Infinity if there are none. */
  get nextDueMs(): number {
    let nextMs = Infinity;
    for (const { dueMs } of this.inProgress.values()) {
      nextMs = Math.min(nextMs, dueMs);
    }
    return nextMs;
  }

  has(path: string): boolean {
    return this.inProgress.has(path);
  }

  /** `notice` is left once the task is dead. */
  add(order: KillOrder, killing: Killing, notice: Notice | undefined): void {
    const nowMs = this.context.clock.monotonicMs();
    const { id, sizeBytes } = order.inspection.task;
    const start = { dueMs: nowMs + WAIT.leastMs, measureAtMs: nowMs, signalledAtBytes: sizeBytes };
    this.inProgress.set(pathOf(id), { ...order, killing, notice, ...start });
  }

  /** Takes those that are due one round further, on one reading of /proc. Returns the paths of those that have ended. */
  advance(untilMs = Infinity): string[] {
    const { clock, processes } = this.context;
    const startMs = clock.monotonicMs();
    const due = [...this.inProgress].filter(([, { dueMs }]) => dueMs <= startMs);
    const ended: string[] = [];
    if (due.length > 0) {
      processes.beginRound();
    }
    for (const [path, kill] of due) {
      this.inProgress.delete(path);
      if (this.isStillDying(kill)) {
        this.inProgress.set(path, kill);
      } else {
        ended.push(path);
      }
      if (clock.monotonicMs() > untilMs) {
        break;
      }
    }
    return ended;
  }

  endGraces(): void {
    for (const kill of this.inProgress.values()) {
      kill.killing.endGrace();
      kill.dueMs = 0;
    }
  }

  /** A task that cannot be killed is kept within its limits by trimming. */
  giveUp({ inspection, cause, only }: KillOrder, why: string): RunningInspection {
    const { task } = inspection;
    const told = this.reporter.unkillable(inspection, cause, why);
    if (!task.watchOnly && isLimit(cause)) {
      this.outlet.act({ kind: 'trim', task, cause, goal: 'limits', only, despiteHold: true });
    }
    return told;
  }

  private isStillDying(kill: InProgress): boolean {
    const nowMs = this.context.clock.monotonicMs();
    const ageMs = nowMs - kill.killing.startMs;
    kill.dueMs = nowMs + Math.min(WAIT.mostMs, Math.max(WAIT.leastMs, ageMs * WAIT.shareOfAge));
    try {
      this.watchGrowth(kill, nowMs);
      const progress = kill.killing.advance(nowMs);
      if (progress === 'dead') {
        this.conclude(kill);
      } else if (typeof progress === 'object') {
        this.giveUp(kill, progress.failure);
      }
      return progress === 'dying';
    } catch (error) {
      this.giveUp(kill, `killing it failed: ${messageOf(error)}`);
      return false;
    }
  }

  private watchGrowth(kill: InProgress, nowMs: number): void {
    const { killing, inspection, cause, only } = kill;
    const { task } = inspection;
    const measured = nowMs >= kill.measureAtMs ? measureIfPossible(inspection) : undefined;
    if (!measured) {
      return;
    }
    if (killing.isPutOff && measured.sizeBytes - task.sizeBytes < PUT_OFF_BYTES) {
      kill.signalledAtBytes = measured.sizeBytes;
    }
    const grownBytes = measured.sizeBytes - kill.signalledAtBytes;
    kill.measureAtMs = nowMs + measured.files.length * MEASURE_MS_PER_FILE;
    if (grownBytes >= GRACE_BYTES) {
      killing.endGrace();
    }
    if (grownBytes > LEAK_BYTES && !task.watchOnly) {
      this.outlet.act({ kind: 'trim', task, cause, goal: 'limits', only, despiteHold: true });
    }
  }

  /** The reason goes in the log, and then the surplus goes, so that a retry starts with room. */
  private conclude({ killing, inspection, cause, only, notice }: InProgress): void {
    const { task, record } = inspection;
    const report = { type: 'task.killed', ...labelOf(task), ...cause, processes: killing.tree.size } as const;
    this.outlet.tell({ task, record, notice, report });
    const dead = task.watchOnly ? undefined : inspect(this.context, { address: task.id, record, capped: true })?.task;
    const sized = dead && !dead.problem ? dead : task;
    const left = isLimit(cause) ? leftForNextRun(sized) : limitedBytes(sized);
    if (record) {
      // Whatever writes next is not this run, even under a launcher that has kept the log open.
      const run = { newest: Math.max(killing.tree.newest, record.run?.newest ?? 0), inherited: left };
      this.outlet.remember({ ...record, told: undefined, left, run });
    }
    if (dead && !dead.held && dead.usage.some(({ surplusBytes }) => surplusBytes > 0)) {
      const because = { setting: cause.setting, reason: 'it was killed' };
      this.outlet.act({ kind: 'trim', task: dead, cause: because, goal: 'surplus', only, despiteHold: false });
    }
  }
}

function measureIfPossible({ places, record }: RunningInspection): Measurement | undefined {
  try {
    return measureTask(places, { ...record, capped: true }).measured;
  } catch {
    return undefined;
  }
}
