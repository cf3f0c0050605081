/** All that passes between the passes and the guard. It is plain data, so that it can cross to another thread. */
import type { Config } from '../../model/config.js';
import type { Reporter } from '../../model/event.js';
import type { Clock, Disk, JobFacts } from '../../model/task.js';

export interface Orders {
  config: Config;
  /** The positions of the roots that this agent holds. */
  open: number[];
  disks: Disk[];
  dryRun: boolean;
}

export interface TaskRef {
  root: number;
  parent: string;
  /** More than one for a reused JVM, its first attempt first. */
  names: string[];
  running: boolean;
  sizeBytes: number;
  facts?: JobFacts;
}

export interface GuardHost {
  clock: Clock;
  report: Reporter;
  /** A short task's processes may be gone before a pass sees them. */
  learned: (record: { path: string; birthMs: number; facts: JobFacts }) => void;
  /** A disk has fallen below its floor. */
  askForPass?: () => void;
}

export interface GuardLink {
  configure(orders: Orders): void;
  /** Resolves to the bytes freed, by the path of each task that it has dealt with by then. */
  enforce(tasks: TaskRef[], disks: Disk[]): Promise<Map<string, number>>;
  /** Resolves to the bytes freed. */
  trimForSpace(task: TaskRef, device: number, cause: string): Promise<number>;
  close(): Promise<void>;
}
