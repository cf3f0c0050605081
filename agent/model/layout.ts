import type { Root } from './config.js';
import type { FileStat } from './file.js';
import type { Process, Processes } from './process.js';
import type { FileRole, Identity, JobFacts, Measurement, Place } from './task.js';

/** An attempt's bytes in one log. A length of -1 runs to the end of the file. */
export interface Slice {
  start: number;
  length: number;
}

/** A file that says which bytes of a shared log are one attempt's. */
export interface LogIndex {
  place: Place;
  name: string;
  stat: FileStat;
  /** The name of the directory, beside `place`, that holds the logs. */
  home: string;
  slices: Map<string, Slice>;
  /** The file's new bytes, in the dialect that it came in. */
  withSlice(log: string, slice: Slice): Buffer;
}

/** A process that a layout connects with a task. */
export interface Claim {
  process: Process;
  /** Otherwise it keeps the task running, but is not enough to justify a kill. */
  proven: boolean;
  /** A pid file is proof only while the process's tree writes one of the task's logs. */
  byPidFile?: boolean;
}

/** Finds the tasks under one root, their logs and their processes. */
export interface Layout {
  readonly root: Root;
  /** What an entry of the root, or of a parent under it, is. An `attachment` goes when its parent is emptied. */
  classify(parent: string, name: string): 'task' | 'parent' | 'attachment' | undefined;
  /** Undefined for a file that is neither counted nor removed. */
  roleOf(folder: string, name: string): FileRole | undefined;
  /** Whether subdirectories hold anything of ours. */
  readonly ownsFolders: boolean;
  /** What the path alone says. */
  identify(place: Place): JobFacts & { id: string };
  /** What the job's files and processes say. */
  learn(measured: Measurement, claims: Claim[]): JobFacts;
  claims(measured: Measurement, processes: Processes): Claim[];
  /** The paths that may tie a process to some task of this layout. */
  traces(process: Process): string[];
  canComeBack(who: Identity): boolean;
  /** For a task on several disks: every place that it may have, in a fixed order. */
  spread?(place: Place): Place[];
  /** For a task directory that is a link: the trusted directory, and the path under it, that it may be followed to. */
  followLink?(place: Place, target: string): { base: string; path: string } | undefined;
  /** Throws if it makes no sense. */
  parseIndex?(place: Place, bytes: Buffer): Pick<LogIndex, 'home' | 'slices' | 'withSlice'>;
  /** Whether the scheduler may still start tasks under this parent. */
  isActive?(parent: string): boolean;
  /** Why the scheduler still needs the logs under this parent whole. */
  holds?(parent: string): string | undefined;
}
