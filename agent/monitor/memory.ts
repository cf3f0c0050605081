/** Carries finish times, jobs' own settings and clock jumps from one run of the agent to the next. */
import fs from 'node:fs';
import { bootId } from '../linux/clock.js';
import type { Clock } from '../model/task.js';
import { afterDrift, JUMP_TOLERANCE_MS, type Jump } from '../policy/clock-jumps.js';
import { parseState, readState, writeState } from '../state/files.js';
import { type LastPass, readLastPass, type TaskRecord, taskRecord, writeLastPass } from '../state/last-pass.js';
import type { Knowledge, TrackedTask } from './tracked-task.js';

const FILE = 'tasks.jsonl';
/** An attempt's name is never used twice. */
const ANY_BIRTH = -1;
const SPARE_LINES = 10_000;

export type Outcome = Pick<LastPass, 'dryRun' | 'conditions' | 'pressure' | 'failingRoots' | 'failures'>;

export class Memory {
  last: Outcome | undefined;
  jumps: Jump[];
  readonly runningAtLastPass: Set<string>;
  private clockOffsetMs: number;
  /** Records that no task has asked for yet. */
  private readonly unclaimed = new Map<string, TaskRecord>();
  private readonly fleeting = new Set<string>();
  private unwritten = new Set<TrackedTask>();
  private lines = 0;
  private compactAt = SPARE_LINES;

  constructor(
    private readonly stateDir: string,
    private readonly clock: Clock,
    /** A report or a rehearsal only reads. */
    private readonly writes: boolean,
  ) {
    const last = readLastPass(stateDir);
    this.last = last;
    this.runningAtLastPass = new Set(last?.running.map(({ path }) => path));
    this.jumps = last?.jumps ?? [];
    this.clockOffsetMs = last?.bootId === bootId() ? last.clockOffsetMs : clock.wallMs() - clock.monotonicMs();
    for (const [line] of readState(stateDir, FILE).matchAll(/[^\n]+/g)) {
      const record = taskRecord.safeParse(parseState(line)).data;
      if (record) {
        this.unclaimed.set(record.path, record);
      }
      for (const name of record?.attempts ?? []) {
        const path = record?.path.replace(/[^/]*$/, name) ?? '';
        this.unclaimed.set(path, { path, birthMs: ANY_BIRTH, emptiedMs: record?.emptiedMs });
      }
      this.lines++;
    }
    for (const record of last?.running ?? []) {
      this.offer(record);
    }
  }

  /** True if the wall clock has been stepped since the last call, so that every finish time is in doubt. */
  noticeClockStep(): boolean {
    const offsetMs = this.clock.wallMs() - this.clock.monotonicMs();
    const wasStepped = Math.abs(offsetMs - this.clockOffsetMs) > JUMP_TOLERANCE_MS;
    this.jumps = this.jumpsByNow();
    this.clockOffsetMs = offsetMs;
    return wasStepped;
  }

  /** With a step that has not been noticed yet. */
  jumpsByNow(): Jump[] {
    const nowMs = this.clock.wallMs();
    const driftMs = nowMs - this.clock.monotonicMs() - this.clockOffsetMs;
    return Math.abs(driftMs) > JUMP_TOLERANCE_MS ? afterDrift(this.jumps, driftMs, nowMs) : this.jumps;
  }

  /** For a record that is in no lasting file yet. */
  offer(record: TaskRecord): void {
    this.fleeting.add(record.path);
    const known = this.unclaimed.get(record.path);
    this.unclaimed.set(record.path, known?.birthMs === record.birthMs ? { ...known, ...record } : record);
  }

  /** What is on record for this very directory, once. */
  claim(task: TrackedTask): Knowledge | undefined {
    const record = this.unclaimed.size > 0 ? this.unclaimed.get(task.path) : undefined;
    if (!record) {
      return undefined;
    }
    const { path, birthMs, seenMs, emptiedMs, facts } = record;
    this.unclaimed.delete(path);
    if (this.fleeting.delete(path)) {
      this.note(task);
    }
    const known = task.knowledge;
    if (birthMs !== task.birthMs && birthMs !== ANY_BIRTH) {
      return undefined;
    }
    return { seenMs: seenMs ?? known?.seenMs, emptiedMs: emptiedMs ?? known?.emptiedMs, facts: facts ?? known?.facts };
  }

  /** For a new inventory. */
  takeBack(tasks: TrackedTask[]): void {
    for (const task of tasks) {
      if (task.knowledge) {
        this.offer(recordOf(task));
      }
    }
  }

  note(task: TrackedTask): void {
    if (this.writes) {
      this.unwritten.add(task);
    }
  }

  /** What cannot be written now is still in memory, and is written with the next compaction. */
  flush(): void {
    if (this.unwritten.size === 0) {
      return;
    }
    const tasks = [...this.unwritten];
    this.unwritten = new Set();
    try {
      fs.mkdirSync(this.stateDir, { recursive: true, mode: 0o755 });
      // The first newline ends a line that a crash or a full disk cut short.
      fs.appendFileSync(`${this.stateDir}/${FILE}`, `\n${linesOf(tasks.map(recordOf))}`, { mode: 0o644 });
      this.lines += tasks.length;
    } catch {
      this.compactAt = -1;
    }
  }

  /** Throws if the state directory cannot be written. */
  save({ tasks, restless }: Record<'tasks' | 'restless', TrackedTask[]>, outcome: Outcome): void {
    this.last = outcome;
    if (outcome.failingRoots.length === 0) {
      this.forgetUnclaimed();
    }
    if (!this.writes) {
      return;
    }
    this.flush();
    const running = restless.filter((task) => task.state === 'running').map(recordOf);
    const { jumps, clockOffsetMs } = this;
    const timeMs = this.clock.wallMs();
    writeLastPass(this.stateDir, { ...outcome, timeMs, bootId: bootId(), clockOffsetMs, jumps, running });
    if (this.lines <= this.compactAt) {
      return;
    }
    const known = tasks.filter((task) => task.knowledge && (task.state !== 'gone' || task.real)).map(recordOf);
    writeState(this.stateDir, FILE, linesOf([...this.unclaimed.values(), ...known]));
    this.lines = this.unclaimed.size + known.length;
    this.compactAt = 2 * this.lines + SPARE_LINES;
  }

  /** One that came during this pass may be of a task that the next will find, so it gets one more chance. */
  private forgetUnclaimed(): void {
    for (const path of this.unclaimed.keys()) {
      if (!this.fleeting.delete(path)) {
        this.unclaimed.delete(path);
      }
    }
  }
}

function recordOf(task: TrackedTask): TaskRecord {
  const isSplitting = task.knowledge?.emptiedMs !== undefined && task.attempts > 1;
  const attempts = isSplitting ? task.parts.slice(1).map(({ name }) => name) : undefined;
  return { path: task.path, birthMs: task.birthMs, ...task.knowledge, attempts };
}

function linesOf(records: TaskRecord[]): string {
  return records.map((record) => `${JSON.stringify(record)}\n`).join('');
}
