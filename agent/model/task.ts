import type { JobSetting, TaskSettings } from './config.js';
import type { FileStat } from './file.js';
import type { Layout } from './layout.js';

export type TaskKind = 'map' | 'reduce';

/** Where one of a task's directories is: `<root>/<parent>/<name>`. */
export interface Place {
  layout: Layout;
  /** Empty for a task directly under the root. */
  parent: string;
  name: string;
}

/** One of a task's directories, measured. */
export interface Part extends Place {
  device: number;
  allocatedBytes: number;
  inodes: number;
}

export type FileRole = 'log' | 'compressed' | 'index' | 'notice' | 'staged' | 'other';

export interface TaskFile {
  place: Place;
  /** The subdirectory that holds it; empty at the top. */
  folder: string;
  name: string;
  role: FileRole;
  stat: FileStat;
  /** For a log that has been unlinked: the writer's descriptor, which is the only way to it. */
  descriptor?: string;
}

/** What is on disk for a task at one instant. */
export interface Measurement {
  /** The directories that exist, the first attempt's first. */
  parts: Part[];
  /** The first of them. */
  home: FileStat | undefined;
  files: TaskFile[];
  /** Of every file, as limits count it. */
  sizeBytes: number;
  /** The newest mtime among the task's own files, or 0. */
  modifiedMs: number;
  folders: { place: Place; folder: string }[];
  mounts: string[];
  /** Which stated limit the task is past. Then `files` is incomplete, though the totals are not. */
  excess?: string;
}

/** What the scheduler or the job says about a task. All of it is untrusted. */
export interface JobFacts {
  user?: string;
  job?: string;
  jobName?: string;
  kind?: TaskKind;
  /** Started by `tasklogs run`, and so never started again in the same directory. */
  runsOnce?: boolean;
  requests?: JobRequest[];
  /** Why a file of the job's settings could not be used. */
  unreadable?: string;
}

export interface JobRequest {
  setting: JobSetting;
  /** How the job asked, such as `TASKLOGS_FILE_LIMIT`. */
  source: string;
  /** -1 for no limit; undefined if the value is not a size. */
  bytes?: number;
}

export interface Identity extends JobFacts {
  id: string;
  user: string;
}

export interface Task {
  who: Identity;
  parts: Part[];
  /** Of all its parts. */
  readonly allocatedBytes: number;
  settings: TaskSettings;
  /** `ending`: nothing runs, but `finishedAfter` has not passed. `unknown`: the agent cannot tell, and leaves it alone. */
  state: 'running' | 'ending' | 'finished' | 'unknown' | 'gone';
  finishedAtMs: number;
  /** The newest mtime as the disk has it. An action that finds a newer one stops. */
  modifiedMs: number;
  sizeBytes: number;
  largestLogBytes: number;
  attempts: number;
  sealed: boolean;
  canComeBack: boolean;
  /** Why it is to be left whole. */
  held: string | undefined;
  /** Why it cannot be judged, or cut. */
  problem: string | undefined;
  /** Whether there may be something to cut, to seal, or left by an interrupted pass. */
  untidy: boolean;
}

export interface Disk {
  device: number;
  /** A root on it. */
  path: string;
  hasYarn: boolean;
  /** Used plus free, as `df` counts: the blocks reserved for root are in neither. */
  totalBytes: number;
  freeBytes: number;
  totalInodes: number;
  freeInodes: number;
  /** The directories that hold tasks, each of which frees an inode when it is emptied. */
  parents?: number;
}

export interface Snapshot {
  nowMs: number;
  tasks: Task[];
  disks: Disk[];
}

export interface Clock {
  wallMs(): number;
  /** Since boot, so that two runs of the agent can compare it. */
  monotonicMs(): number;
}
