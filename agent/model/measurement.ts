/** A task's files as one thread has found them. None of this crosses to another thread. */
import type { FileStat } from './file.js';
import type { Layout } from './layout.js';

/** One of a task's directories, or its files in a shared one. */
export interface Place {
  readonly layout: Layout;
  readonly parent: string;
  readonly name: string;
  /** For a task that has no directory: the names of its files in `parent`. */
  readonly files?: readonly string[];
}

/** A place, measured. */
export interface Part extends Place {
  /** Of its disk. */
  readonly device: number;
  allocatedBytes: number;
  inodes: number;
}

export type FileRole = 'log' | 'compressed' | 'index' | 'notice' | 'staged' | 'other';

/** A name may leave it open whether a file is a log: `if text` goes by content, and `on evidence` by how it is used. */
export type NamedRole = FileRole | 'if text' | 'on evidence';

export interface TaskFile {
  readonly place: Part;
  /** The subdirectory that holds it; empty at the top. */
  readonly folder: string;
  readonly name: string;
  role: FileRole;
  /** What would make it a log, if its name leaves that open. */
  readonly mayBeLog?: 'if text' | 'on evidence';
  readonly stat: FileStat;
  /** For a log that no directory shows: a writer's descriptor, which is the only way to it. */
  readonly descriptor?: string;
  /** For a log that is only watched: its path. On a remote filesystem, `stat` has only its writer's position. */
  readonly watchedPath?: string;
}

/** What is on disk for a task at one instant. */
export interface Measurement {
  /** The places that exist, the first attempt's first. */
  parts: Part[];
  /** The first one's directory, or the oldest of its files. */
  home: FileStat | undefined;
  files: TaskFile[];
  /** Of every file, as `allFilesLimit` counts it. */
  sizeBytes: number;
  /** The newest mtime among the task's own files, or 0. */
  modifiedMs: number;
  folders: { place: Place; folder: string }[];
  mounts: string[];
  /** Which stated limit on entries the task is past. Then `files` is incomplete. */
  overflow?: string;
}

export function isLog(file: TaskFile): boolean {
  return file.role === 'log' || file.role === 'compressed';
}

/** Within its task. */
export function nameOf({ folder, name }: Pick<TaskFile, 'folder' | 'name'>): string {
  return folder ? `${folder}/${name}` : name;
}

/** Whether no file has come, gone or been renamed between two measurements. */
export function hasSameFiles({ files }: Measurement, { files: others }: Measurement): boolean {
  const isAsBefore = ({ name, stat }: TaskFile, position: number): boolean =>
    name === others[position]?.name && stat.inode === others[position].stat.inode;
  return files.length === others.length && files.every(isAsBefore);
}
