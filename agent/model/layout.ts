import type { Root } from './config.js';
import type { FileStat } from './file.js';
import type { Measurement, NamedRole, Place, TaskFile } from './measurement.js';
import type { OpenFile, Process, Processes } from './process.js';
import type { Identity, JobFacts } from './task.js';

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

/** A process that is connected with a task, and so keeps it running. */
export interface Claim {
  readonly process: Process;
  /**
   * `output`: its stdout or stderr is a log, or feeds one through `tee` or `cat`. `pid file`: proof only while its tree
   * writes a log. `scheduler`: the scheduler's own doing shows it. `none`: not enough to justify a kill.
   */
  readonly proof: 'output' | 'pid file' | 'scheduler' | 'none';
  /** The file that it writes. */
  readonly file?: TaskFile;
}

export interface PidFile {
  readonly bytes: Buffer;
  readonly stat: FileStat;
  /** The uids that its process may have. */
  readonly owners: readonly number[];
}

/** How one scheduler names tasks, logs and processes under one root. */
export interface Layout {
  readonly root: Root;
  /** What a task is: a directory with all that is in it, the logs in a directory, or files beside other tasks' files. */
  readonly shape: 'directory' | 'logs in a directory' | 'files';
  /** No scheduler keeps unrelated programs from logging into one task. */
  readonly isByConvention?: boolean;
  /** What an entry of the root, or of a parent under it, is by its name. An `attachment` goes with its parent. */
  classify(parent: string, name: string): 'task' | 'parent' | 'attachment' | 'not ours' | undefined;
  /** With the shape `files`: the name of the task that a file is part of. */
  taskOf?(parent: string, file: string): string;
  /** Undefined for a file that is neither counted nor removed. */
  roleOf(folder: string, name: string): NamedRole | undefined;
  /** What the path alone says. */
  identify(place: Pick<Place, 'parent' | 'name'>): JobFacts & { id: string };
  /** What the job's files and processes say. */
  learn(measured: Measurement, claims: Claim[]): JobFacts;
  canComeBack(who: Identity): boolean;

  /** Where the scheduler knows a task's processes better than their outputs show. Undefined leaves it to those. */
  claims?(measured: Measurement, processes: Processes, hasWriter: () => boolean): Claim[] | undefined;
  pidFile?(measured: Measurement): PidFile | undefined;
  /** The files that may tie a process to a task, where those are not its outputs. */
  logsOf?(process: Process, processes: Processes): OpenFile[];
  /** The same for a directory. */
  directoryOf?(process: Process): string | undefined;
  /** For a scheduler whose tasks are sets of processes, with logs of any name. */
  readonly jobs?: Jobs;

  /** For a task on several disks: the layouts of all of them, this one included, in a fixed order. */
  readonly peers?: readonly Layout[];
  /** For a task directory that is a link: the trusted directory, and the path under it, that it may be followed to. */
  followLink?(place: Place, target: string): { base: string; path: string } | undefined;
  /** Throws if it makes no sense. */
  parseIndex?(place: Place, bytes: Buffer): Pick<LogIndex, 'home' | 'slices' | 'withSlice'>;
  /** Whether the scheduler may still start tasks under this parent. */
  isActive?(parent: string): boolean;
  /** Why the scheduler still needs the logs under this parent whole. */
  holds?(parent: string): string | undefined;
  /** Whether a task is the scheduler's own log, which only expires. */
  isSchedulersOwn?(place: Pick<Place, 'parent' | 'name'>): boolean;
  /** A line of ours in the format of a log that starts with `start`, where plain text would not do. */
  formatLine?(start: Buffer, text: string, nowMs: number): string | undefined;
}

/** A scheduler's jobs on this node, as the kernel shows them. */
export interface Jobs {
  jobOf(process: Process, processes: Processes): string | undefined;
  /** What the scheduler's commands call this job and no other. */
  nameOf(job: string, members: readonly Process[]): string;
  /** The job that has one of these files as an output. Of several, the one that has written most. */
  writing(files: TaskFile[], processes: Processes): string | undefined;
  /** Without the scheduler's own daemons. */
  membersOf(job: string, processes: Processes): Process[];
  /** The job's and its steps' output files. The one for the job's errors comes first. */
  outputsOf(job: string, processes: Processes): OpenFile[];
}
