/** When a pass leaves nothing to do in `incoming`, the next need not list it until one of its directories changes. */
import { isRolling } from './file-names.js';
import type { Directory, Group, Left, SourceFolders } from './sources.js';
import { isUnchanged, type Status, StorageFailure } from './storage/folder.js';

/** A filesystem's clock is coarse: a change this soon after another may leave the same mtime. */
const MTIME_GRAIN_MS = 2000;
const LONGEST_QUIET_MS = 600_000;

/** What each pass would count again. */
interface Outcome {
  dryRun: boolean;
  skipped: number;
  /** The jobs that a dry run would add. */
  planned: number;
}

export interface Quiet extends Outcome {
  sinceMs: number;
  untilMs: number;
  directories: { directory: Directory; status: Status }[];
}

/** Follows one pass, and tells whether the next may rest. */
export class QuietWatch {
  private readonly directories: Quiet['directories'] = [];
  /** Rolling logs in progress. One finishes by a rename inside it, which its parent does not show. */
  private readonly running: Directory[] = [];
  private untilMs = Infinity;
  private needsAnotherLook = false;

  addDirectory(directory: Directory, status: Status): void {
    this.directories.push({ directory, status });
    if (Date.now() - status.mtimeMs < MTIME_GRAIN_MS) {
      this.needsAnotherLook = true;
    }
  }

  addLeft({ kind }: Left, group: Group | undefined): void {
    const rolling = group?.names.find(isRolling);
    const endsByRename = kind === 'unrecognised' || (kind === 'running' && (!group || rolling !== undefined));
    if (!endsByRename) {
      this.needsAnotherLook = true;
    } else if (group && rolling !== undefined) {
      this.running.push({
        root: group.root,
        relative: group.relative === '' ? rolling : `${group.relative}/${rolling}`,
      });
    }
  }

  endBy(dueMs: number): void {
    this.untilMs = Math.min(this.untilMs, dueMs);
  }

  async conclude(folders: SourceFolders, nowMs: number, outcome: Outcome): Promise<Quiet | undefined> {
    for (const directory of this.needsAnotherLook ? [] : this.running) {
      const status = await statusOf(directory, folders);
      if (!status) {
        return undefined;
      }
      this.addDirectory(directory, status);
    }
    if (this.needsAnotherLook) {
      return undefined;
    }
    const untilMs = Math.min(this.untilMs, nowMs + LONGEST_QUIET_MS);
    return { ...outcome, sinceMs: nowMs, untilMs, directories: this.directories };
  }
}

export async function isStillQuiet(quiet: Quiet, folders: SourceFolders, nowMs: number): Promise<boolean> {
  if (nowMs < quiet.sinceMs || nowMs >= quiet.untilMs) {
    return false;
  }
  for (const { directory, status } of quiet.directories) {
    if (!isUnchanged(status, await statusOf(directory, folders))) {
      return false;
    }
  }
  return true;
}

/** The listing that follows reports whatever is wrong. */
async function statusOf({ root, relative }: Directory, folders: SourceFolders): Promise<Status | undefined> {
  try {
    const top = await folders.open({ root, relative: '' });
    return await top.status(relative);
  } catch (error) {
    if (error instanceof StorageFailure) {
      throw error;
    }
    return undefined;
  }
}
