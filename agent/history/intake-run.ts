/** What the steps of one intake share: its options, its counts, and how a job's failure is handled. */
import type { Pace } from '../linux/pace.js';
import { codeOf } from '../linux/sys.js';
import { messageOf } from '../text/errors.js';
import { StillWritten } from './copy.js';
import type { ExamineOptions } from './examine.js';
import type { Entry } from './job.js';
import { type Group, type Left, mainPath, type SourceFolders } from './sources.js';
import { type Folder, StorageFailure } from './storage/folder.js';
import type { Move } from './transfer.js';

export interface IntakeOptions extends ExamineOptions {
  byFinishDate?: boolean;
  pace: Pace;
  folders: SourceFolders;
  /** How many jobs to work on at once. */
  width: number;
  keepsOriginals(group: Group): boolean;
  /** When a job was copied in, if that is so long ago that the archive may rightly have retired it. */
  retiredCopyMs?(group: Group): number | undefined;
  leave(left: Left, group?: Group): void;
  /** Nothing is left to do for these files. Not called in a dry run. */
  onTaken?(group: Group): Promise<void>;
  onProgress?(label: string, done: number, total: number): void;
  /** In a dry run, for each job that would be added. */
  onPlanned?(path: string, date: string): void;
  /** For a job that is added with less than its history should say. */
  onUnreadable?(path: string, reason: string): void;
}

/** The archive has the job, but not these files of it. */
export class Conflict extends Error {}

export class IntakeRun {
  added = 0;
  /** Jobs that the archive already had, byte for byte. */
  present = 0;
  /** The earliest date that a job was filed under. */
  earliestDate: string | undefined;

  constructor(readonly options: IntakeOptions) {}

  /** One job's failure does not end the run, unless every other job would fail in the same way. */
  async attempt(group: Group, work: (from: Folder) => Promise<void>): Promise<void> {
    try {
      await work(await this.options.folders.open(group));
    } catch (error) {
      this.options.pace.signal?.throwIfAborted();
      if (error instanceof StorageFailure || codeOf(error) === 'ENOSPC' || codeOf(error) === 'EDQUOT') {
        throw error;
      }
      this.leave(group, kindOf(error), messageOf(error) || 'it is still being written');
    }
  }

  leave(group: Group, kind: Left['kind'], reason: string): void {
    this.options.leave({ kind, path: mainPath(group), reason, files: group.names.length }, group);
  }

  movesOf(group: Group, from: Folder, entries: Entry[]): Move[] {
    const keepSource = this.options.keepsOriginals(group);
    return entries.map(({ original }) => ({ folder: from, name: original, keepSource }));
  }

  /** For when no job is being worked on. */
  async pause(label: string, done: number, total: number): Promise<void> {
    this.options.folders.trim();
    this.options.onProgress?.(label, done, total);
    await this.options.pace.step();
  }
}

function kindOf(error: unknown): Left['kind'] {
  if (error instanceof StillWritten) {
    return 'running';
  }
  if (error instanceof Conflict) {
    return 'conflict';
  }
  // A live history server moves and removes its files when it likes.
  return codeOf(error) === 'ENOENT' ? 'gone' : 'failed';
}
