/** What the four steps decide. An action is plain data, and nothing has happened until an executor runs it. */
import type { Report } from './event.js';
import type { TaskRecord } from './record.js';
import type { EndedTask, RunningTask, Task } from './task.js';

/** Why, in the form that the event will have it. */
export type Cause = Pick<Report, 'reason' | 'file' | 'sizeBytes' | 'limitBytes'> & { readonly setting: string };

export interface Warn {
  readonly kind: 'warn';
  readonly task: RunningTask;
  readonly cause: Cause;
  readonly isOver: boolean;
}

export interface Kill {
  readonly kind: 'kill';
  readonly task: RunningTask;
  readonly cause: Cause;
}

/** All surplus on one disk goes, and then so much of the oldest closed rotations there. */
export interface DiskGoal {
  readonly device: number;
  readonly rotationBytes: number;
  /** Whether a log that is to keep all of its bytes loses half. */
  readonly halves: boolean;
}

export interface Trim {
  readonly kind: 'trim';
  readonly task: Task;
  readonly cause: Cause;
  /** `limits` brings the task under its own, and `surplus` drops what truncation would. */
  readonly goal: 'limits' | 'surplus' | DiskGoal;
  /** Where unrelated programs share the task: the names of the logs that it is about. */
  readonly only?: readonly string[];
  readonly despiteHold: boolean;
}

export interface Truncate {
  readonly kind: 'truncate';
  readonly task: EndedTask;
  /** `data` only turns holes into markers. */
  readonly keep: 'tail' | 'data';
  readonly thenSeal: boolean;
  /** The shortage for which it is cut early, or though held. */
  readonly cause?: Cause;
  readonly despiteHold: boolean;
}

export interface Seal {
  readonly kind: 'seal';
  readonly task: EndedTask;
}

/** Finishes or undoes a truncation that was interrupted. */
export interface Recover {
  readonly kind: 'recover';
  readonly task: Task;
}

export interface Remove {
  readonly kind: 'remove';
  readonly task: EndedTask;
  readonly cause: Cause;
  readonly despiteHold: boolean;
  /** What to do if a process reads its logs, and so would keep their blocks in use. */
  readonly ifRead: 'remove' | 'spare' | 'empty';
}

/** Those that change files. They run on the disk workers. */
export type FileAction = Trim | Truncate | Seal | Recover | Remove;
export type Action = Warn | Kill | FileAction;

export interface Outcome {
  /** The task as it is now, or after a rehearsal as it would be. Undefined once it is gone. */
  readonly task: Task | undefined;
  readonly record?: TaskRecord;
  /** What was done. There is none if the second check found that the action is no longer right. */
  readonly report?: Report;
  readonly sealed?: boolean;
  readonly failure?: string;
  /** What of it could not be done, and never will be. */
  readonly leftAlone?: string;
  readonly rehearsed?: boolean;
}

/** Something to say to the operator, and to the task's owner. */
export interface Message {
  readonly task: Task;
  readonly record?: TaskRecord;
  readonly report?: Report;
  readonly notice?: Notice;
  readonly comment?: JobComment;
}

/** For the `AdminComment` of a Slurm job that is about to be killed. */
export interface JobComment {
  readonly job: string;
  readonly text: string;
  /** Memory that the threads share. Its one number is no longer 0 once Slurm has answered, or cannot be asked. */
  readonly answered: Int32Array;
}

export interface Notice {
  readonly text: string;
  /** The log to end with it. With neither this nor `through`, it goes in `tasklogs.txt`. */
  readonly file?: string;
  /** In a root that is only watched: the log's path, and as whom to open it. */
  readonly through?: { readonly path: string; readonly user: Credentials };
}

export interface Credentials {
  readonly uid: number;
  readonly gid: number;
  readonly groups: readonly number[];
}
