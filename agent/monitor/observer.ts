/** Measures one task, and decides whether it is running or when it finished. */
import { indexesInto, indexesOf, MAX_ATTEMPTS } from '../layouts/attempts.js';
import { identityOf, mergeFacts } from '../layouts/identity.js';
import { measure } from '../layouts/measure.js';
import { addUnseenLogs, hasWriter, isLog } from '../layouts/task-files.js';
import { ProcessTable } from '../linux/process-table.js';
import { statThrough } from '../linux/stat.js';
import { codeOf } from '../linux/sys.js';
import type { Config, TaskSettings } from '../model/config.js';
import type { FileStat } from '../model/file.js';
import type { Claim } from '../model/layout.js';
import type { Process } from '../model/process.js';
import type { Clock, Measurement, TaskFile } from '../model/task.js';
import { JUMP_TOLERANCE_MS, onTodaysClock } from '../policy/clock-jumps.js';
import { isSealed, isUntidy } from '../policy/lifetime.js';
import { largestLog, sizeOf } from '../policy/limits.js';
import { resolveSettings, settingsKey } from '../policy/settings.js';
import { divideLog } from '../policy/slices.js';
import { messageOf } from '../text/errors.js';
import { count } from '../text/format.js';
import type { Memory } from './memory.js';
import type { TrackedTask } from './tracked-task.js';

/** A sealed task this old is not asked about writers when it is only measured. Every action asks again. */
const TRUST_SEAL_AFTER_MS = 600_000;
const MAX_SHARED_SETTINGS = 1000;
const NO_HOMES: string[] = [];

export class Observer {
  readonly processes = new ProcessTable();
  /** The processes whose output or working directory is in a task's directory. */
  readonly traced = new Map<TrackedTask, Process[]>();
  private readonly settings = new Map<string, TaskSettings>();

  constructor(
    private readonly config: Config,
    private readonly clock: Clock,
    private readonly memory: Memory,
    /** For a report, which any user may run, and which nothing is done on the word of. */
    private readonly onlyLooks: boolean,
  ) {}

  /** Returns the names of the sibling directories that its indexes point at. `doubt` asks about writers regardless. */
  observe(task: TrackedTask, doubt = false): string[] {
    task.stale = false;
    task.problem = undefined;
    task.real = undefined;
    try {
      const measured = measure(task.places);
      this.addUnlinked(task, measured);
      if (measured.parts.length > 0) {
        return this.update(task, measured, doubt);
      }
      task.state = 'gone';
    } catch (error) {
      if (!task.who.id) {
        task.who = identityOf(task.home, undefined, undefined);
      }
      task.state = 'unknown';
      task.problem = messageOf(error);
    }
    return NO_HOMES;
  }

  private update(task: TrackedTask, measured: Measurement, doubt: boolean): string[] {
    const { files, home } = measured;
    const nowMs = this.clock.wallMs();
    const isNew = !task.who.id || (home !== undefined && home.birthMs !== task.birthMs);
    if (isNew) {
      task.knowledge = undefined;
    }
    // Filling in the part that it was listed with leaves a new inventory less garbage, and so a lower peak.
    task.parts =
      !task.who.id && measured.parts.length === 1
        ? [Object.assign(task.home, measured.parts[0])]
        : measured.parts.slice();
    task.inode = home?.inode ?? 0;
    task.birthMs = home?.birthMs ?? task.birthMs;
    const recalled = this.memory.claim(task);
    if (recalled) {
      task.knowledge = recalled;
    }

    const { layout } = task.home;
    const claims = this.sameClaims(task) ?? layout.claims(measured, this.processes);
    if (isNew || recalled || (claims.length > 0 && !task.live?.pids.length) || task.state === 'ending') {
      this.identify(task, measured, claims);
    }
    task.sealed = isSealed(files);
    const isPlainlyOver = task.sealed && !doubt && !task.live && nowMs - measured.modifiedMs > TRUST_SEAL_AFTER_MS;
    const isRunning = claims.length > 0 || (!isPlainlyOver && this.hasWriter(task, files));
    this.noteActivity(task, measured, isRunning ? claims : undefined, nowMs);

    const largest = largestLog(files);
    task.largestLogBytes = largest ? sizeOf(largest.stat) : 0;
    task.sizeBytes = measured.sizeBytes;
    task.modifiedMs = measured.modifiedMs;
    task.attempts = layout.parseIndex ? Math.min(task.parts.length, MAX_ATTEMPTS) : 1;
    task.finishedAtMs = this.finishTime(task, measured, nowMs);
    const isStill = nowMs - task.finishedAtMs >= this.config.timing.finishedAfter;
    task.state = isRunning ? 'running' : isStill ? 'finished' : 'ending';
    // Spark's directories outlive their logs.
    if (task.state === 'finished' && !layout.ownsFolders && files.length === 0) {
      task.state = 'gone';
    }
    task.interrupted = files.some((file) => file.role === 'staged');
    task.problem = measured.excess;
    const homes = layout.parseIndex ? this.readIndexes(task, measured) : NO_HOMES;
    task.untidy = task.state === 'finished' && !task.problem && isUntidy(task, files);
    return homes;
  }

  /** Reading a process takes a dozen system calls. For one that still has the stdout that it had, one will do. */
  private sameClaims(task: TrackedTask): Claim[] | undefined {
    const [traced = [], pids = []] = [this.traced.get(task), task.live?.pids];
    const isSame = ({ pid, outputs: [output] }: Process): boolean =>
      pids.includes(pid) && output !== undefined && statThrough(output.descriptor)?.inode === output.inode;
    const processes = [...new Set(traced)];
    const areSame = pids.length > 0 && processes.length === pids.length && processes.every(isSame);
    return areSame ? processes.map((process) => ({ process, proven: true })) : undefined;
  }

  private hasWriter(task: TrackedTask, files: TaskFile[]): boolean {
    try {
      return hasWriter(files);
    } catch (error) {
      // Only a file's owner and root may take a lease.
      if (this.onlyLooks && codeOf(error) === 'EACCES') {
        return this.memory.runningAtLastPass.has(task.path);
      }
      throw error;
    }
  }

  private addUnlinked(task: TrackedTask, measured: Measurement): void {
    for (const { pid, outputs } of this.traced.get(task) ?? []) {
      if (outputs.every(({ inode }) => measured.files.some((file) => file.stat.inode === inode))) {
        continue;
      }
      addUnseenLogs(measured, task.places, this.processes.reread(pid)?.outputs ?? []);
    }
  }

  private identify(task: TrackedTask, measured: Measurement, claims: Claim[]): void {
    const learned = task.home.layout.learn(measured, claims);
    const known = task.knowledge?.facts;
    const facts = mergeFacts(known, learned, claims.length > 0);
    if (!isSealed(measured.files) && Object.keys(facts).length > Object.keys(known ?? {}).length) {
      this.memory.note(task);
    }
    if (known || (!isSealed(measured.files) && Object.keys(facts).length > 0)) {
      task.knowledge = { ...task.knowledge, facts };
    }
    task.who = identityOf(task.home, measured.home, facts);
    task.canComeBack = task.home.layout.canComeBack(task.who);

    const key = settingsKey(this.config, task.who);
    if (this.settings.size > MAX_SHARED_SETTINGS) {
      this.settings.clear();
    }
    task.settings = this.settings.get(key) ?? resolveSettings(this.config, task.who).settings;
    this.settings.set(key, task.settings);
  }

  /** `claims` is undefined for a task that is not running. */
  private noteActivity(task: TrackedTask, measured: Measurement, claims: Claim[] | undefined, nowMs: number): void {
    const before = task.live;
    if (claims) {
      const seconds = before ? (nowMs - before.atMs) / 1000 : 0;
      const growthBytesPerS = seconds > 0 ? Math.max(0, measured.sizeBytes - task.sizeBytes) / seconds : 0;
      task.live = { atMs: nowMs, growthBytesPerS, pids: [...new Set(claims.map(({ process }) => process.pid))] };
      task.knowledge = { facts: task.knowledge?.facts, seenMs: nowMs };
      return;
    }
    task.live = undefined;
    // While it ran, its record was rewritten with each pass. Now it needs a lasting one.
    if (before) {
      this.memory.note(task);
    }
  }

  private finishTime(task: TrackedTask, { files, home, modifiedMs }: Measurement, nowMs: number): number {
    const isFuture = (stat: FileStat): boolean => stat.mtimeMs > nowMs + JUMP_TOLERANCE_MS;
    let newestMs = modifiedMs || (task.knowledge?.emptiedMs ?? home?.mtimeMs ?? 0);
    if (newestMs > nowMs + JUMP_TOLERANCE_MS) {
      const stats = modifiedMs ? files.map(({ stat }) => stat) : home ? [home] : [];
      newestMs = stats.reduce((newest, stat) => (isFuture(stat) ? newest : Math.max(newest, stat.mtimeMs)), 0);
      // Kept, because sealing and truncating change the ctime.
      if (task.knowledge?.seenMs === undefined) {
        const changedMs = stats.filter(isFuture).reduce((newest, stat) => Math.max(newest, stat.ctimeMs), 0);
        task.knowledge = { ...task.knowledge, seenMs: changedMs };
        this.memory.note(task);
      }
    }
    const { knowledge } = task;
    if (knowledge?.seenMs !== undefined) {
      knowledge.seenMs = Math.min(knowledge.seenMs, nowMs);
    }
    return Math.min(nowMs, onTodaysClock(Math.max(newestMs, knowledge?.seenMs ?? 0), this.memory.jumps));
  }

  private readIndexes(task: TrackedTask, measured: Measurement): string[] {
    const { files, parts } = measured;
    if (parts.length > MAX_ATTEMPTS) {
      task.problem = `its JVM ran more than ${count(MAX_ATTEMPTS, 'attempt')}`;
    }
    // A directory with all three logs is its JVM's first, and sealed means that its index has been dealt with.
    const isHome = parts.length === 1 && files.filter(isLog).length >= 3;
    if (isHome && task.sealed && !files.some((file) => file.name === 'log.index.cleanup')) {
      return NO_HOMES;
    }
    try {
      const indexes = indexesOf(measured);
      const homes = [...new Set(indexes.map((index) => index.home))];
      const isWhole = homes.every((home) => parts.some((part) => part.name === home));
      for (const log of isWhole && task.state === 'finished' && !task.interrupted ? files : []) {
        if (log.role === 'log' && !log.folder) {
          divideLog(log.name, log.stat.lengthBytes, indexesInto(log.place, indexes));
        }
      }
      return isWhole ? NO_HOMES : homes;
    } catch (error) {
      if (task.state === 'finished') {
        task.problem = messageOf(error);
      }
      return NO_HOMES;
    }
  }
}
