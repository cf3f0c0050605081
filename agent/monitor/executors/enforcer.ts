/**
 * Runs the actions on running tasks. It only reads and signals, so no disk that refuses writes can stop it. What is to
 * be written, it hands to its outlet. It knows nothing of threads: its owner advances `kills` while there are any.
 */
import { Killing } from '../../actions/kill.js';
import { filesThatWeWrite, isAlive } from '../../linux/proc.js';
import type { Cause, Kill, Notice } from '../../model/action.js';
import { hasSameFiles } from '../../model/measurement.js';
import type { Process } from '../../model/process.js';
import { pathOf, type Task } from '../../model/task.js';
import { allowanceOf, causeOf, isLimit, standingOf } from '../../policy/limits.js';
import type { Context } from '../../tasks/context.js';
import { type Inspection, inspect } from '../../tasks/inspect.js';
import type { KnownTasks } from '../../tasks/neighbours.js';
import { type Baseline, type Offenders, offendersIn } from '../../tasks/offenders.js';
import { hasWriter } from '../../tasks/open.js';
import { ProcessTree } from '../../tasks/process-tree.js';
import { isOpenFile } from '../../tasks/proof.js';
import { mayShareItsLogs } from '../../tasks/runs.js';
import { killRunningTasksOverLimit } from '../steps.js';
import { type KillOrder, Kills } from './kills.js';
import { afterKill, beforeKill, killText } from './notices.js';
import { type Outlet, type RunningInspection, TaskReporter } from './task-reporter.js';

export type { Outlet };

/** Slurm takes no comment on a job that has ended, so a kill waits this long for its answer. */
const COMMENT_WAIT_MS = 1000;
/** For a writer that keeps moving to new logs. */
const MAX_TRIES = 5;
/** A tree that was found longer ago than this is found again. */
export const PREPARED_FOR_MS = 40;

export class Enforcer {
  readonly kills: Kills;
  private readonly reporter: TaskReporter;
  private prepared: { target: Target; atMs: number } | undefined;

  constructor(
    private readonly context: Context,
    private readonly outlet: Outlet,
    private readonly knownTasks: KnownTasks,
  ) {
    this.reporter = new TaskReporter(context, outlet);
    this.kills = new Kills(context, outlet, this.reporter);
  }

  /** Runs the third step on one task, or else `given`. Returns the inspection, with what the task has been told. */
  enforce(inspection: Inspection, baseline?: Baseline, given?: Kill): Inspection {
    if (!isRunning(inspection) || this.kills.has(pathOf(inspection.task.id))) {
      return inspection;
    }
    const told = this.reporter.refusals(this.reporter.forgetRehearsal(inspection));
    const [action] = given && isOfThisRun(given, told) ? [given] : killRunningTasksOverLimit({ tasks: [told.task] });
    if (action?.kind === 'warn') {
      return this.reporter.warning(told, action);
    }
    if (action?.kind === 'kill') {
      return told.task.guard === 'killing' ? told : this.kill(withSizesOf(action, told), action.cause, baseline);
    }
    if (action) {
      this.outlet.act(action);
    }
    return told;
  }

  /** Finding a tree takes as long as a flood needs for several MiB, so it is done just before the limit is reached. */
  prepare(inspection: Inspection, baseline?: Baseline): void {
    const isKilledAtLimit = inspection.task.settings.onLimit === 'kill' && !this.context.isRehearsing();
    if (isRunning(inspection) && isKilledAtLimit && !mayShareItsLogs(inspection.places, inspection.claims)) {
      const { task } = inspection;
      const target = this.findTree(inspection, causeOf(task, standingOf(task, allowanceOf(task))), baseline);
      this.prepared = { target, atMs: this.context.clock.monotonicMs() };
    }
  }

  /** Kills a task that has only been measured since it was prepared for. False if it takes an inspection after all. */
  killPrepared(task: Task): boolean {
    const { target, atMs = -Infinity } = this.prepared ?? {};
    const isFresh = this.context.clock.monotonicMs() - atMs < PREPARED_FOR_MS && target?.inspection.task.id === task.id;
    const [action] = isFresh ? killRunningTasksOverLimit({ tasks: [task] }) : [];
    if (!target || action?.kind !== 'kill') {
      return false;
    }
    this.prepared = undefined;
    const { cause } = action;
    const isSameCause = cause.setting === target.cause.setting && cause.file === target.cause.file;
    // If the run has ended meanwhile, what crossed the limit was written by the next.
    const isSameRun = target.members.length > 0 && target.offenders.seeds.some(isAlive);
    if (!isSameCause || !isSameRun) {
      return false;
    }
    this.signal({ ...target, cause, inspection: { ...target.inspection, task: action.task } });
    return true;
  }

  /** An old process may have redirected since it was read, or the writer may have just ended, or moved to another log. */
  private kill(first: RunningInspection, cause: Cause, baseline: Baseline | undefined): Inspection {
    let target = this.findTree(first, cause, baseline);
    for (let tries = 1; tries < MAX_TRIES && target.members.length === 0; tries++) {
      const before = target.inspection;
      const again = this.inspectAfresh(before);
      if (!again || !isRunning(again)) {
        return again ?? before;
      }
      const isStillOver = killRunningTasksOverLimit({ tasks: [again.task] })[0]?.kind === 'kill';
      if (isLimit(cause) && !isStillOver && !again.measured.overflow) {
        return again;
      }
      target = this.findTree(again, cause, baseline);
      if (again.measured.overflow || hasSameFiles(again.measured, before.measured)) {
        break;
      }
    }
    if (target.members.length > 0) {
      return this.signal(target);
    }
    return mayBeOurOwnWrite(target.inspection) ? target.inspection : this.kills.giveUp(target, whyNobody(target));
  }

  private inspectAfresh({ task, record, isOnlyGrowing: isGrowing }: RunningInspection): Inspection | undefined {
    const { context } = this;
    context.processes.beginRound();
    context.processes.read('redirected');
    return inspect(context, { address: task.id, record, thorough: true, capped: true, isGrowing });
  }

  private findTree(inspection: RunningInspection, cause: Cause, baseline: Baseline | undefined): Target {
    const offenders = offendersIn(inspection, cause, this.context.processes, baseline);
    const tree = new ProcessTree(this.context, inspection, offenders, this.knownTasks);
    const members = offenders.seeds.length > 0 ? tree.current() : [];
    const where =
      members.length > 0 ? afterKill(inspection, cause, offenders.seeds, this.context.processes) : undefined;
    return { inspection, cause, only: offenders.ownLogs, offenders, tree, members, where };
  }

  private signal(target: Target): Inspection {
    const { context } = this;
    const { inspection, cause, tree, members, where } = target;
    const { task, record } = inspection;
    if (context.isRehearsing()) {
      return this.reporter.rehearsedKill(inspection, cause, members.length);
    }
    const killing = new Killing(tree, context.clock.monotonicMs(), context.config.timing.killGrace);
    // A disk that is about to fill cannot wait for Slurm.
    const comment = isLimit(cause) ? beforeKill(inspection, cause, context) : undefined;
    if (comment) {
      this.outlet.tell({ task, comment });
      killing.putOff((nowMs) => Atomics.load(comment.answered, 0) !== 0 || nowMs - killing.startMs >= COMMENT_WAIT_MS);
    }
    const failure = comment ? undefined : killing.begin(members);
    if (failure !== undefined && members.length === 1) {
      return this.kills.giveUp(target, failure);
    }
    const text = killText(cause, task, context.config);
    this.kills.add(target, killing, where && { ...where, text });
    // A kill that failed before is tried again, but it is no news until it works.
    const isNews = task.guard !== 'unkillable' && failure === undefined;
    if (isNews && !task.watchOnly && !task.isFiles) {
      this.outlet.tell({ task, record, notice: { text } });
    }
    return inspection;
  }
}

/** Whom a kill would signal now. */
interface Target extends KillOrder {
  readonly offenders: Offenders;
  readonly tree: ProcessTree;
  readonly members: Process[];
  /** Where the reason goes. */
  readonly where: Omit<Notice, 'text'> | undefined;
}

function isRunning(inspection: Inspection): inspection is RunningInspection {
  return inspection.task.state === 'running';
}

/** Another kill may have ended the run that this one was decided for. */
function isOfThisRun({ task }: Kill, now: RunningInspection): boolean {
  return (now.task.inherited?.allFilesLimit ?? 0) <= (task.inherited?.allFilesLimit ?? 0);
}

/** Of a task with more files than the guard counts, the pass that asks for the kill knows the size. */
function withSizesOf({ task }: Kill, inspection: RunningInspection): RunningInspection {
  const sizeBytes = Math.max(task.sizeBytes, inspection.task.sizeBytes);
  return inspection.measured.overflow ? { ...inspection, task: { ...inspection.task, sizeBytes } } : inspection;
}

/** While a worker leaves a notice in a dead task's log, or trims it, the kernel says that the log has a writer. */
function mayBeOurOwnWrite({ claims, isOnlyGrowing, measured: { files } }: Inspection): boolean {
  if (claims.length > 0 || isOnlyGrowing) {
    return false;
  }
  const isOurs = filesThatWeWrite().some((open) => files.some((file) => isOpenFile(open, file)));
  // The worker may have closed it since the inspection.
  return isOurs || !hasWriter(files);
}

function whyNobody({ inspection, offenders }: Target): string {
  const hasProof = inspection.claims.some(({ proof }) => proof === 'output' || proof === 'scheduler');
  if (offenders.ownLogs && offenders.seeds.length === 0) {
    return 'none of its proven processes is seen to write that';
  }
  return hasProof ? 'its processes are ones that are never signalled' : 'no process is proven to be its own';
}
