import type { GuardState, JobFacts, LimitedBytes } from './task.js';

/** An attempt's name is never used twice, so its record needs no birth time. */
export const ANY_BIRTH = -1;

/** What the disk cannot tell again of a task. */
export interface TaskRecord {
  readonly path: string;
  /** The task's `born`. */
  readonly birthMs: number;
  /** The task has no directory to date it by, so this record holds for whatever files are at its path. */
  readonly isFiles?: boolean;
  /** When it was last seen running, or when a file of it was found dated in the future. */
  readonly seenMs?: number;
  /** Its finish time, once removal has begun: emptying a directory changes the directory's own. */
  readonly emptiedMs?: number;
  /** Of a reused JVM being removed. One that has lost its index would otherwise look like a new task. */
  readonly attempts?: readonly string[];
  readonly facts?: JobFacts;
  /** Files whose names leave it open, and that have been seen to be logs. */
  readonly logs?: readonly string[];
  /** Descriptors in `/proc` that lead to logs that no directory shows. */
  readonly descriptors?: readonly string[];
  /** Its sizes when last measured, if they would leave a later run little room. */
  readonly left?: LimitedBytes;
  readonly run?: Run;
  readonly told?: Told;
}

/** A run begins when a task's processes are all new. */
export interface Run {
  /** The `orderOf` its newest process so far, or 0 if none has been found. */
  readonly newest: number;
  readonly inherited?: LimitedBytes;
}

/** What the guard has said about a run. It holds while a process that is no newer than `newest` is left. */
export interface Told {
  readonly newest: number;
  readonly state: GuardState;
  /** Whether the job has heard which of its requests were refused. */
  readonly refusals?: boolean;
  /** Said by a rehearsal, and so to be done for real when that ends. */
  readonly rehearsed?: boolean;
}
