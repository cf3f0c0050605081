/** Takes one job's files into a subdirectory: by renaming, or by copying when asked to or across filesystems. */
import { messageOf } from '../text/errors.js';
import { copyTo, type Original, type Place, removeCopy, removeOriginal } from './copy.js';
import { TEMPORARY } from './index-file.js';
import { type Folder, StorageFailure } from './storage/folder.js';

export interface Move extends Place {
  keepSource: boolean;
}

/**
 * All of the files arrive, in order, or a failure puts back those that had. Returns the originals that are yet to be
 * removed, which is a step apart because the job is archived whether or not it succeeds.
 * Transfers that run at once each have a `lane` of their own.
 */
export async function transfer(moves: Move[], to: Folder, lane = 0): Promise<Original[]> {
  const undoSteps: (() => Promise<unknown>)[] = [];
  const originals: Original[] = [];
  try {
    for (const { folder, name, keepSource } of moves) {
      const isRenamed = !keepSource && (await folder.rename(name, name, { to }));
      if (isRenamed) {
        undoSteps.unshift(() => to.rename(name, name, { to: folder }));
        continue;
      }
      const original = await copyTo({ folder, name }, { folder: to, name }, `${TEMPORARY}copy-${lane}`);
      undoSteps.unshift(() => removeCopy({ folder: to, name }));
      if (!keepSource) {
        originals.push(original);
      }
    }
  } catch (error) {
    // Storage that has failed may or may not have made the last change. The next writer sorts that out, as after a crash.
    if (!(error instanceof StorageFailure)) {
      await undo(undoSteps, error);
    }
    throw error;
  }
  return originals;
}

/** `home` has their copies, whose names must outlast a power cut first. */
export async function removeOriginals(originals: Original[], home: Folder): Promise<void> {
  if (originals.length > 0) {
    await home.sync();
  }
  for (const original of originals) {
    await removeOriginal(original);
  }
}

/** If this fails the run must end, or the subdirectory would close on files that its index lacks. */
async function undo(steps: (() => Promise<unknown>)[], cause: unknown): Promise<void> {
  try {
    for (const step of steps) {
      await step();
    }
  } catch (error) {
    throw new StorageFailure(`${messageOf(cause)}; and putting the job back failed: ${messageOf(error)}`, {
      cause: error,
    });
  }
}
