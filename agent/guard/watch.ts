/**
 * One task that is running, or may start to. Most looks only measure it. It is inspected when that may change who it
 * is, and always before anything is done to it.
 */
import { linkOf, unlinkedFiles } from '../linux/proc.js';
import type { Kill } from '../model/action.js';
import { isLog, type Measurement, type Place } from '../model/measurement.js';
import type { TaskRecord } from '../model/record.js';
import { type Address, hasEnded, pathOf, type Task } from '../model/task.js';
import type { Enforcer, Outlet } from '../monitor/executors/enforcer.js';
import { killRunningTasksOverLimit, truncateLogsOfFinishedTasks } from '../monitor/steps.js';
import { allowanceOf, headroomBytes, leftForNextRun, standingOf } from '../policy/limits.js';
import { sizeOf, sizesOf } from '../policy/sizes.js';
import type { Context } from '../tasks/context.js';
import { type Inspection, inspect } from '../tasks/inspect.js';
import { measureTask } from '../tasks/task-files.js';
import { LEAST_WAIT_MS, MOST_WAIT_MS, waitBeforeLookMs } from './timing.js';
import { Trend } from './trend.js';

/** A run's first process may not have set its variables, redirected, or written its pid file yet. */
const YOUNG_RUN_MS = { first: 20, last: 2000 };
/** A trimmed log is to lose its holes as soon as its task ends. */
const TRIMMED_WAIT_MS = 100;
/** Reading every process takes milliseconds, so no one task may cause it more often than this. */
const SEARCH_EVERY_MS = 10_000;
const SEARCH_FROM_BYTES = 2 ** 20;
/** Growth with no writer in sight may be a task's last write, or our own notice. The third time it is neither. */
const UNSEEN_WRITES = 2;
const MAX_ASKED_PROCESSES = 16;

export interface Tools {
  readonly context: Context;
  readonly enforcer: Enforcer;
  readonly outlet: Outlet;
  /** Reads the processes that have started, and passes on what they lead to. */
  traceProcesses(): void;
}

/** What a look has found, for whoever decides when to look again. */
export interface Sight {
  readonly measured: Measurement;
  readonly hasChanged: boolean;
  readonly waitMs: number;
  /** inotify would miss its writes, or something is due whether or not it writes. */
  readonly needsClock: boolean;
}

export class Watch {
  readonly path: string;
  readonly trend = new Trend();
  /** As of the last look. Undefined before the first. */
  task: Task | undefined;
  private places: readonly Place[] = [];
  private last: { fingerprint: string; ownBytes: number; logs: number[] } | undefined;
  private descriptors: readonly string[] = [];
  private inspection = {
    isDue: true,
    atMs: -Infinity,
    againAtMs: Infinity,
    againAtBytes: 0,
    runSinceMs: 0,
    searchedAtMs: -Infinity,
  };
  private enforced: { atMs: number; sizeBytes: number } | undefined;
  private unseenWrites = 0;

  constructor(
    private address: Address,
    private record: TaskRecord | undefined,
    private readonly tools: Tools,
  ) {
    this.path = pathOf(address);
  }

  get inspectedAtMs(): number {
    return this.inspection.atMs;
  }

  /** Whether the process that it was last found with is still there. */
  hasItsProcess(): boolean {
    const [first] = this.task?.state === 'running' ? this.task.processes : [];
    return first !== undefined && linkOf(first.pid, 'exe') !== undefined;
  }

  /** The next look is an inspection. */
  invalidate(): void {
    this.inspection.isDue = true;
  }

  /** Takes in files, attempts and descriptors that someone else has found. True if any is new. */
  extend({ members = [] }: Address, descriptors: readonly string[] = []): boolean {
    const known = this.address.members ?? [];
    const added = members.filter((member) => !known.includes(member));
    this.descriptors = [...this.descriptors, ...descriptors].slice(-4 * MAX_ASKED_PROCESSES);
    if (added.length > 0) {
      this.address = { ...this.address, members: [...known, ...added] };
      this.invalidate();
    }
    return added.length > 0;
  }

  /** Of a task that runs, the guard's own record is the newer. True if the other shows that it has missed something. */
  offer(record: TaskRecord | undefined): boolean {
    const summary = (one: TaskRecord | undefined): string =>
      JSON.stringify([one?.facts?.requests, one?.logs, one?.descriptors?.length]);
    const isNews = record !== undefined && summary(record) !== summary(this.record);
    if (this.task?.state !== 'running' && this.unseenWrites === 0) {
      this.record = record ?? this.record;
    }
    this.extend(this.address, record?.descriptors);
    return isNews;
  }

  /** The enforcer has changed it. */
  adopt(record: TaskRecord): void {
    this.record = record;
  }

  /** Undefined if the task is gone. `missing` is a log that has been written to, and that no directory shows. */
  look(nowMs: number, hint: { wokenBy?: string; passBytes?: number; kill?: Kill } = {}): Sight | undefined {
    const { task } = this;
    if (!task || task.state === 'unknown' || this.inspection.isDue || nowMs >= this.inspection.againAtMs || hint.kill) {
      return this.inspect(nowMs, hint.kill);
    }
    const { measured } = measureTask(this.places, { ...this.record, hurry: true });
    const isLost = this.hasLostLog(measured, hint.wokenBy);
    if (isLost) {
      this.searchForUnlinked(nowMs, hint.wokenBy !== undefined);
    }
    const resized = { ...task, ...sizesOf(measured, task.settings, task.attempts) };
    const hasChanged = fingerprintOf(measured) !== this.last?.fingerprint;
    // Past its limit on entries, the guard sees less of a task than a pass does.
    const isUnderCounted =
      measured.overflow !== undefined && (hint.passBytes ?? 0) > task.settings.allFilesLimit * task.attempts;
    const mayBeAnother = (hasChanged || task.hasHoles) && this.mayBeAnotherRun(resized, nowMs);
    if (isLost || mayBeAnother || measured.parts.length === 0 || this.hasWork(resized, measured, nowMs, hasChanged)) {
      return this.inspect(nowMs);
    }
    if (isUnderCounted && nowMs - this.inspection.atMs > SEARCH_EVERY_MS) {
      return this.inspect(nowMs, undefined, false);
    }
    return this.note(resized, measured, nowMs);
  }

  private mayBeAnotherRun(task: Task, nowMs: number): boolean {
    if (task.state !== 'running') {
      return task.sizeBytes !== this.task?.sizeBytes || nowMs - this.inspection.atMs > MOST_WAIT_MS;
    }
    if (task.processes.length > 0) {
      return !this.hasItsProcess();
    }
    return task.sizeBytes >= this.inspection.againAtBytes || nowMs - this.inspection.atMs > MOST_WAIT_MS;
  }

  /** A task that stays over its limit is dealt with again once it has grown by much, or else once a second. */
  private hasWork(task: Task, measured: Measurement, nowMs: number, hasChanged: boolean): boolean {
    const { enforced } = this;
    const hasOpenQuestion = largestCandidateBytes(measured) > task.settings.fileLimit;
    if (!hasOpenQuestion && killRunningTasksOverLimit({ tasks: [task] }).length === 0) {
      this.enforced = undefined;
      return false;
    }
    const hasGrown = !enforced || task.sizeBytes - enforced.sizeBytes > standingOf(task).limitBytes / 4;
    return hasGrown || (hasChanged && nowMs - enforced.atMs > MOST_WAIT_MS);
  }

  private inspect(nowMs: number, kill?: Kill, hurry = true): Sight | undefined {
    const { enforcer, outlet } = this.tools;
    this.tools.traceProcesses();
    const before = this.task;
    // What the last look measured is what a run that has begun since was left.
    const record =
      this.record && before?.canComeBack && !before.watchOnly && before.state !== 'unknown'
        ? { ...this.record, left: leftForNextRun(before) }
        : this.record;
    const found = this.inspectThoroughly(record, nowMs, hurry);
    this.descriptors = [];
    if (!found) {
      return undefined;
    }
    if (found.record && found.record !== record) {
      outlet.remember(found.record);
    }
    this.record = found.record;
    const hasActions = killRunningTasksOverLimit({ tasks: [found.task] }).some(({ kind }) => kind !== 'warn');
    const { task, measured, places } = enforcer.enforce(found, this.trend.baseline, kill);
    const isOpen = largestCandidateBytes(measured) > task.settings.fileLimit;
    this.enforced = hasActions || isOpen ? { atMs: nowMs, sizeBytes: task.sizeBytes } : undefined;
    this.address = task.id;
    this.places = places;
    this.planInspections(task, before, nowMs);
    if (hasEnded(task) && task.hasHoles && before?.state === 'running') {
      truncateLogsOfFinishedTasks({ tasks: [task] }).forEach((action) => outlet.act(action));
    }
    return this.note(task, measured, nowMs);
  }

  private inspectThoroughly(record: TaskRecord | undefined, nowMs: number, hurry: boolean): Inspection | undefined {
    const { context } = this.tools;
    const known = this.task?.state === 'running' ? this.task.processes.slice(0, MAX_ASKED_PROCESSES / 4) : [];
    const descriptors = [
      ...this.descriptors,
      ...known.flatMap(({ pid }) => [`/proc/${pid}/fd/1`, `/proc/${pid}/fd/2`]),
    ];
    const ask = (isGrowing?: boolean): Inspection | undefined =>
      inspect(context, { address: this.address, record, descriptors, hurry, isGrowing, thorough: true });
    let found = ask();
    if (
      found?.task.state === 'running' &&
      found.claims.length === 0 &&
      found.task.sizeBytes >= SEARCH_FROM_BYTES &&
      this.maySearch(nowMs)
    ) {
      context.processes.read('redirected');
      found = ask();
    }
    const hasGrown = found !== undefined && ownBytesOf(found.measured) > (this.last?.ownBytes ?? Infinity);
    const isUnseen = found !== undefined && hasEnded(found.task);
    const wasJustGrowing = this.unseenWrites > UNSEEN_WRITES && nowMs - this.inspection.atMs < MOST_WAIT_MS;
    this.unseenWrites =
      isUnseen && (hasGrown || wasJustGrowing || this.unseenWrites <= UNSEEN_WRITES)
        ? this.unseenWrites + Number(hasGrown)
        : 0;
    return this.unseenWrites > UNSEEN_WRITES ? ask(true) : found;
  }

  private planInspections(task: Task, before: Task | undefined, nowMs: number): void {
    const isSameRun =
      before?.state === 'running' &&
      task.state === 'running' &&
      (before.processes[0]?.pid ?? task.processes[0]?.pid) === task.processes[0]?.pid;
    const runSinceMs = isSameRun ? this.inspection.runSinceMs : nowMs;
    const ageMs = nowMs - runSinceMs;
    const isYoung = task.state === 'running' && ageMs < YOUNG_RUN_MS.last / 4;
    const againAtMs = isYoung ? nowMs + Math.max(YOUNG_RUN_MS.first, 3 * ageMs) : Infinity;
    this.inspection = {
      ...this.inspection,
      isDue: false,
      atMs: nowMs,
      againAtMs,
      againAtBytes: 2 * task.sizeBytes + 1,
      runSinceMs,
    };
  }

  private note(task: Task, measured: Measurement, nowMs: number): Sight {
    const fingerprint = fingerprintOf(measured);
    const hasChanged = fingerprint !== this.last?.fingerprint;
    this.last = {
      fingerprint,
      ownBytes: ownBytesOf(measured),
      logs: measured.files.filter(isLog).map(({ stat }) => stat.inode),
    };
    this.trend.note(task, measured, nowMs, task.state === 'running' || task.state === 'ending');
    this.task = task.state === 'running' ? { ...task, growth: this.trend.growth } : task;

    const isRunning = task.state === 'running';
    const allowance = task.settings.onLimit === 'kill' ? allowanceOf(task) : undefined;
    const untilEvidenceBytes = task.settings.fileLimit - largestCandidateBytes(measured);
    const headroom = Math.min(headroomBytes(task, allowance), untilEvidenceBytes < 0 ? Infinity : untilEvidenceBytes);
    // Over its limit, nothing more is due until it has grown by a good part of that.
    const roomBytes = headroom >= 0 ? headroom : standingOf(task).limitBytes / 8;
    const isSettled =
      task.state === 'unknown' ||
      (headroom < 0 && isRunning && killRunningTasksOverLimit({ tasks: [task] }).length === 0);
    const waitMs = isSettled
      ? MOST_WAIT_MS
      : waitBeforeLookMs(roomBytes, measured.files.length + measured.folders.length);
    const isUnreported = measured.files.some(
      ({ descriptor, stat }) => descriptor !== undefined || stat.lengthBytes - stat.allocatedBytes >= 4096,
    );
    const untilInspectionMs = Math.max(LEAST_WAIT_MS, 2 * (this.inspection.againAtMs - nowMs));
    return {
      measured,
      hasChanged,
      waitMs: Math.min(waitMs, untilInspectionMs, isRunning && task.hasHoles ? TRIMMED_WAIT_MS : Infinity),
      needsClock: isRunning && (isUnreported || untilInspectionMs < Infinity),
    };
  }

  private hasLostLog({ files, parts: [home] }: Measurement, wokenBy: string | undefined): boolean {
    const isNameless =
      wokenBy !== undefined &&
      home?.layout.roleOf('', wokenBy) === 'log' &&
      !files.some(({ name }) => name === wokenBy);
    const known = this.task?.state === 'running' ? (this.last?.logs ?? []) : [];
    const inodes = known.length > 4 ? new Set(files.map(({ stat }) => stat.inode)) : undefined;
    return isNameless || known.some((inode) => !(inodes?.has(inode) ?? files.some(({ stat }) => stat.inode === inode)));
  }

  /** Among the descriptors of the task's processes and their parents; or, if those have nothing, of all processes. */
  private searchForUnlinked(nowMs: number, isBeingWritten: boolean): void {
    const { processes } = this.tools.context;
    const own = this.task?.state === 'running' ? this.task.processes.slice(0, MAX_ASKED_PROCESSES) : [];
    const pids = new Set(own.flatMap(({ pid }) => [pid, processes.get(pid)?.parent ?? pid]));
    const isNear = ({ path }: { path: string }): boolean =>
      path.includes(this.task?.isFiles ? '/' : `/${this.address.name}/`);
    let files = [...pids].flatMap(unlinkedFiles).filter(isNear);
    if (files.length === 0 && (isBeingWritten || own.length === 0) && this.maySearch(nowMs)) {
      files = [...processes.all()].flatMap(({ pid }) => unlinkedFiles(pid)).filter(isNear);
    }
    this.extend(
      this.address,
      files.map(({ descriptor }) => descriptor),
    );
  }

  private maySearch(nowMs: number): boolean {
    const isAllowed = nowMs - this.inspection.searchedAtMs >= SEARCH_EVERY_MS;
    this.inspection.searchedAtMs = isAllowed ? nowMs : this.inspection.searchedAtMs;
    return isAllowed;
  }
}

function fingerprintOf({ sizeBytes, modifiedMs, files, folders }: Measurement): string {
  return `${sizeBytes} ${modifiedMs} ${files.length} ${folders.length}`;
}

/** The agent's own notices and staged files are changes, but no growth. */
function ownBytesOf({ files }: Measurement): number {
  return files.reduce(
    (sum, { role, stat }) => sum + (role === 'notice' || role === 'staged' ? 0 : stat.lengthBytes),
    0,
  );
}

/** Of the files that become logs if they pass `fileLimit`. */
function largestCandidateBytes({ files }: Measurement): number {
  return files.reduce(
    (most, file) =>
      file.role === 'other' && file.mayBeLog === 'on evidence' ? Math.max(most, sizeOf(file.stat)) : most,
    0,
  );
}
