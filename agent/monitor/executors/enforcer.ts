/**
 * Runs the actions on running tasks. It only reads and signals, so no disk that refuses writes can stop it. What is to
 * be written, it hands to its outlet. It knows nothing of threads: its owner calls `advance` while there are kills.
 */
import { Kill } from '../../actions/kill.js';
import type { Action, Cause, FileAction, Message, Notice, Warn } from '../../model/action.js';
import type { Report } from '../../model/event.js';
import type { TaskRecord, Told } from '../../model/record.js';
import { type GuardState, pathOf, type RunningTask } from '../../model/task.js';
import { type Happening, transition } from '../../policy/guard-state.js';
import { leftForNextRun } from '../../policy/limits.js';
import { resolveSettings } from '../../policy/settings.js';
import type { Context } from '../../tasks/context.js';
import { type Inspection, inspect } from '../../tasks/inspect.js';
import type { KnownTasks } from '../../tasks/neighbours.js';
import { type Baseline, offendersIn } from '../../tasks/offenders.js';
import { ProcessTree } from '../../tasks/process-tree.js';
import { measureTask } from '../../tasks/task-files.js';
import { killRunningTasksOverLimit } from '../steps.js';
import { afterKill, beforeKill, killText, warningText, whileRunning } from './notices.js';
import { labelOf } from './reports.js';

/** A task that writes this much more after SIGTERM is not shutting down. */
const GRACE_BYTES = 2 ** 20;
/** Growth during a kill beyond this is from a writer that the kill does not reach. */
const LEAK_BYTES = 64 * 2 ** 20;
/** Slurm takes no comment on a job that has ended. The kill waits for its answer, but for no more time or growth than this. */
const COMMENT_WAIT = { ms: 1000, bytes: 256 * 2 ** 20 };
const MEASURE_MS_PER_FILE = 0.02;

export interface Outlet {
  tell(message: Message): void;
  act(action: FileAction): void;
  remember(record: TaskRecord): void;
}

/** An inspection of a task that runs. */
type Running = Inspection & { readonly task: RunningTask };

interface KillInProgress {
  readonly kill: Kill;
  readonly of: Running;
  readonly cause: Cause;
  readonly verdict: Notice | undefined;
  measureAtMs: number;
  /** The task's size when it was first signalled. */
  signalledAtBytes: number;
}

export class Enforcer {
  private readonly kills = new Map<string, KillInProgress>();

  constructor(
    private readonly context: Context,
    private readonly outlet: Outlet,
    private readonly knownTasks: KnownTasks,
  ) {}

  isKilling(path: string): boolean {
    return this.kills.has(path);
  }

  /** When the newest kill in progress began. */
  get newestKillMs(): number | undefined {
    return [...this.kills.values()].at(-1)?.kill.startMs;
  }

  /** Runs the third step on one task, or else `given`. Returns the inspection, with what the task has been told. */
  enforce(inspection: Inspection, baseline?: Baseline, given?: Action): Inspection {
    if (!isRunning(inspection) || this.isKilling(pathOf(inspection.task.id))) {
      return inspection;
    }
    const current = this.tellRefusals(this.withoutStaleState(inspection));
    const [action] = given ? [given] : killRunningTasksOverLimit({ tasks: [current.task] });
    if (action?.kind === 'warn') {
      return this.warn(current, action);
    }
    if (action?.kind === 'kill') {
      return current.task.guard === 'killing' ? current : this.kill(current, action.cause, baseline);
    }
    if (action) {
      this.outlet.act(action);
    }
    return current;
  }

  /** Takes every kill one round further, on one reading of /proc. Returns the paths of those that have ended. */
  advance(): string[] {
    const ended: string[] = [];
    this.context.processes.beginRound();
    for (const [path, inProgress] of this.kills) {
      const nowMs = this.context.clock.monotonicMs();
      this.watchGrowth(inProgress, nowMs);
      const progress = inProgress.kill.advance(nowMs);
      if (progress === 'dying') {
        continue;
      }
      this.kills.delete(path);
      ended.push(path);
      if (progress === 'dead') {
        this.conclude(inProgress);
      } else if (progress !== 'never begun') {
        this.giveUp(inProgress.of, inProgress.cause, progress.failure);
      }
    }
    return ended;
  }

  /** Kills that have begun lose the rest of their grace. */
  hurry(): void {
    for (const { kill } of this.kills.values()) {
      kill.hurry();
    }
  }

  /** A kill that an earlier agent began, and what a rehearsal only said, are still to be done. */
  private withoutStaleState(inspection: Running): Running {
    const told = inspection.record?.told;
    const isStale = told?.rehearsed ? !this.context.isRehearsing() : told?.state === 'killing';
    return isStale
      ? this.withTold(inspection, { state: 'watching', refusals: !told?.rehearsed && told?.refusals })
      : inspection;
  }

  /** A job that asked for something that it cannot have is told so while it runs. */
  private tellRefusals(inspection: Running): Running {
    const { task, record } = inspection;
    const asked = task.who.requests ?? task.who.unreadable;
    const refusals = asked && !record?.told?.refusals ? resolveSettings(this.context.config, task.who).refusals : [];
    for (const reason of refusals) {
      const notice = whileRunning(inspection, `note: ${reason}.`, this.context.processes);
      this.tell(inspection, { type: 'task.warned', reason, setting: 'jobCeiling' }, notice);
    }
    return refusals.length > 0 ? this.withTold(inspection, { refusals: true }) : inspection;
  }

  private warn(inspection: Running, action: Warn): Running {
    const notice = whileRunning(inspection, warningText(action, this.context.config), this.context.processes);
    return this.after(
      inspection,
      action.isOver ? 'passed its limit' : 'passed warnAt',
      { type: 'task.warned', ...action.cause },
      notice,
    );
  }

  private kill(first: Running, cause: Cause, baseline: Baseline | undefined): Inspection {
    const { context } = this;
    let inspection: Inspection | undefined = first;
    let offenders = offendersIn(first, cause, context.processes, baseline);
    if (offenders.seeds.length === 0) {
      // An old process may have redirected since it was read, or the writer may have just ended, or moved to another log.
      context.processes.read('redirected');
      inspection = inspect(context, {
        address: first.task.id,
        record: first.record,
        thorough: true,
        hurry: true,
        isGrowing: first.isOnlyGrowing,
      });
      if (!inspection || !isRunning(inspection)) {
        return inspection ?? first;
      }
      if (isLimit(cause) && killRunningTasksOverLimit({ tasks: [inspection.task] })[0]?.kind !== 'kill') {
        return inspection;
      }
      offenders = offendersIn(inspection, cause, context.processes, baseline);
    }
    const running = isRunning(inspection) ? inspection : first;
    const tree = new ProcessTree(context, running, offenders, this.knownTasks);
    const members = offenders.seeds.length > 0 ? tree.current() : [];
    if (members.length === 0) {
      const areSpared = running.claims.some(({ proof }) => proof === 'output' || proof === 'scheduler');
      const haveEnded =
        offenders.seeds.length > 0 && offenders.seeds.every(({ pid }) => !context.processes.reread(pid));
      return haveEnded
        ? running
        : this.giveUp(
            running,
            cause,
            areSpared ? 'its processes are ones that are never signalled' : 'no process is proven to be its own',
          );
    }
    if (context.isRehearsing()) {
      return this.after(running, 'was signalled', { type: 'task.killed', ...cause, processes: members.length });
    }

    const text = killText(cause, running.task, context.config);
    const where = afterKill(running, cause, offenders.seeds, context.processes);
    const nowMs = context.clock.monotonicMs();
    const kill = new Kill(tree, nowMs, context.config.timing.killGrace);
    // A disk that is about to fill cannot wait.
    const comment = isLimit(cause) ? beforeKill(running, cause, context) : undefined;
    if (comment) {
      this.outlet.tell({ task: running.task, comment });
      kill.putOff((atMs) => Atomics.load(comment.answered, 0) !== 0 || atMs - nowMs >= COMMENT_WAIT.ms);
    }
    const failure = comment ? undefined : kill.begin(members);
    if (failure !== undefined && members.length === 1) {
      return this.giveUp(running, cause, failure);
    }
    this.kills.set(pathOf(running.task.id), {
      kill,
      of: running,
      cause,
      verdict: where && { ...where, text },
      measureAtMs: nowMs,
      signalledAtBytes: running.task.sizeBytes,
    });
    // A kill that failed before is tried again, but it is no news until it works.
    if (
      running.task.guard !== 'unkillable' &&
      failure === undefined &&
      !running.task.watchOnly &&
      !running.task.isFiles
    ) {
      this.outlet.tell({ task: running.task, record: running.record, notice: { text } });
    }
    return running;
  }

  /** The kill has its own clock, and goes on whether or not the task can still be measured. */
  private watchGrowth(inProgress: KillInProgress, nowMs: number): void {
    const { kill, of, cause } = inProgress;
    try {
      const measured =
        nowMs >= inProgress.measureAtMs ? measureTask(of.places, { ...of.record, hurry: true }).measured : undefined;
      if (measured && kill.isPutOff && measured.sizeBytes - of.task.sizeBytes < COMMENT_WAIT.bytes) {
        inProgress.signalledAtBytes = measured.sizeBytes;
      }
      const grownBytes = (measured?.sizeBytes ?? 0) - inProgress.signalledAtBytes;
      inProgress.measureAtMs = Math.max(
        inProgress.measureAtMs,
        nowMs + (measured?.files.length ?? 0) * MEASURE_MS_PER_FILE,
      );
      if (grownBytes >= GRACE_BYTES) {
        kill.hurry();
      }
      if (grownBytes > LEAK_BYTES && !of.task.watchOnly) {
        this.outlet.act({ kind: 'trim', task: of.task, cause, goal: 'limits', despiteHold: true });
      }
    } catch {
      return;
    }
  }

  /** The reason goes in the log, and then the surplus goes, so that a retry starts with room. */
  private conclude({ kill, of, cause, verdict }: KillInProgress): void {
    const { task, record } = of;
    this.outlet.tell({
      task,
      record,
      notice: verdict,
      report: { type: 'task.killed', ...labelOf(task), ...cause, processes: kill.tree.size },
    });
    const now = task.watchOnly ? undefined : inspect(this.context, { address: task.id, record, hurry: true });
    const left = leftForNextRun(now?.task ?? task);
    if (record) {
      // Whatever writes next is not this run, even under a launcher that has kept the log open.
      this.outlet.remember({
        ...record,
        told: undefined,
        left,
        run: { newest: Math.max(kill.tree.newest, record.run?.newest ?? 0), inherited: left },
      });
    }
    if (now && !now.task.held && now.task.usage.some(({ surplusBytes }) => surplusBytes > 0)) {
      this.outlet.act({
        kind: 'trim',
        task: now.task,
        cause: { setting: cause.setting, reason: 'it was killed' },
        goal: 'surplus',
        despiteHold: false,
      });
    }
  }

  private giveUp(inspection: Running, cause: Cause, why: string): Running {
    const { task } = inspection;
    const after = this.after(inspection, 'cannot be killed', {
      type: 'task.unkillable',
      ...cause,
      reason: `${cause.reason}, but ${why}`,
    });
    if (!task.watchOnly && isLimit(cause)) {
      this.outlet.act({ kind: 'trim', task, cause, goal: 'limits', despiteHold: true });
    }
    return after;
  }

  private after(inspection: Running, happening: Happening, report: Report, notice?: Notice): Running {
    const { state, isNews } = transition(inspection.task.guard, happening);
    if (isNews) {
      this.tell(inspection, report, notice);
    }
    return state === inspection.task.guard ? inspection : this.withTold(inspection, { state });
  }

  private tell({ task, record }: Running, report: Report, notice: Notice | undefined): void {
    const labelled = { ...labelOf(task), ...report };
    this.outlet.tell(
      this.context.isRehearsing()
        ? { task, report: { ...labelled, dryRun: true } }
        : { task, record, report: labelled, notice },
    );
  }

  private withTold(inspection: Running, change: { state?: GuardState; refusals?: boolean }): Running {
    const { task, record } = inspection;
    const told: Told = {
      state: task.guard,
      refusals: record?.told?.refusals,
      ...change,
      newest: record?.run?.newest ?? 0,
      rehearsed: this.context.isRehearsing() || undefined,
    };
    const next = { path: pathOf(task.id), birthMs: task.id.born, ...record, told };
    this.outlet.remember(next);
    return { ...inspection, task: { ...task, guard: told.state }, record: next };
  }
}

function isRunning(inspection: Inspection): inspection is Running {
  return inspection.task.state === 'running';
}

function isLimit({ setting }: Cause): boolean {
  return setting === 'fileLimit' || setting === 'allFilesLimit';
}
