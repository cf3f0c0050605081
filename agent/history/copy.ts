/** Copying, comparing and removing one of a job's files. A rolling log's directory counts as one. */
import type { Pace } from '../linux/pace.js';
import { isRolling } from './file-names.js';
import { listMembers } from './rolling.js';
import { chunksOf, type Folder, isUnchanged, removeWithFiles, type Status, StorageFailure } from './storage/folder.js';

export interface Place {
  folder: Folder;
  name: string;
}

/** A file as it was when it was read. It is removed only if it is still so. */
export interface Original extends Place {
  /** By the name of each file in a rolling log. A single file has the empty name. */
  parts: Map<string, Status>;
}

/** A file has a writer, or changed while it was being read. */
export class StillWritten extends Error {}

/** The copy appears under its name whole and synced, or not at all. It is made under the name `draft`. */
export async function copyTo(source: Place, target: Place, draft: string): Promise<Original> {
  const to = target.folder;
  const rolling = isRolling(source.name);
  try {
    const parts = rolling
      ? await copyDirectory(source, { folder: to, name: draft })
      : new Map([['', await copyFile(source, { folder: to, name: draft })]]);
    await to.rename(draft, target.name);
    return { ...source, parts };
  } catch (error) {
    if (!(error instanceof StorageFailure)) {
      await (rolling ? removeWithFiles(to, draft) : to.remove(draft));
    }
    throw error;
  }
}

/** The source as it was read, if the twin holds the same bytes. A rolling log's twin may have more files. */
export async function readIfSame(source: Place, twin: Place, pace: Pace): Promise<Original | undefined> {
  const parts = new Map<string, Status>();
  for (const part of await partsOf(source)) {
    const status = await compareFiles(inside(source, part), inside(twin, part), pace);
    if (!status) {
      return undefined;
    }
    parts.set(part, status);
  }
  return { ...source, parts };
}

/** The source as it is now, unread. */
export async function lookAt(source: Place): Promise<Original> {
  const parts = new Map<string, Status>();
  for (const part of await partsOf(source)) {
    parts.set(part, (await source.folder.status(inside(source, part).name)) ?? throwGone(source));
  }
  return { ...source, parts };
}

/** A rolling log's marker goes first, so that what a crash leaves is never taken for a whole log. */
export async function removeOriginal(original: Original): Promise<void> {
  const { folder, name, parts } = original;
  for (const [part, status] of parts) {
    const now = await folder.status(inside(original, part).name);
    if (now && !isUnchanged(status, now)) {
      throw new Error(`${inside(original, part).name} changed after it was read`);
    }
  }
  if (!isRolling(name)) {
    await folder.remove(name);
    return;
  }
  using directory = await folder.enter(name);
  for (const part of parts.keys()) {
    await directory?.remove(part);
  }
  if (!(await folder.removeFolder(name))) {
    throw new Error(`${name} gained a file after it was read`);
  }
}

export async function removeCopy({ folder, name }: Place): Promise<void> {
  await (isRolling(name) ? removeWithFiles(folder, name) : folder.remove(name));
}

/** With `inside`, the paths of the regular files that a place stands for. */
export async function partsOf({ folder, name }: Place): Promise<string[]> {
  return isRolling(name) ? listMembers(folder, name) : [''];
}

export function inside({ folder, name }: Place, part: string): Place {
  return { folder, name: part === '' ? name : `${name}/${part}` };
}

async function copyDirectory(source: Place, target: Place): Promise<Map<string, Status>> {
  const model = (await source.folder.status(source.name)) ?? throwGone(source);
  using folder = await target.folder.makeFolder(target.name, { ...model, mode: model.mode | 0o700 });
  const parts = new Map<string, Status>();
  for (const part of await partsOf(source)) {
    parts.set(part, await copyFile(inside(source, part), { folder, name: part }));
  }
  // Spark's history server may have been compacting it, or removing it.
  if (!isUnchanged(model, await source.folder.status(source.name))) {
    throw new StillWritten();
  }
  await folder.sync();
  return parts;
}

async function copyFile(source: Place, target: Place): Promise<Status> {
  using file = (await source.folder.open(source.name)) ?? throwGone(source);
  if (file.hasWriter()) {
    throw new StillWritten();
  }
  await target.folder.createCopy(target.name, file);
  if (!isUnchanged(file.status, await source.folder.status(source.name))) {
    throw new StillWritten();
  }
  return file.status;
}

async function compareFiles(source: Place, twin: Place, pace: Pace): Promise<Status | undefined> {
  using sourceFile = (await source.folder.open(source.name)) ?? throwGone(source);
  using twinFile = await twin.folder.open(twin.name);
  if (!twinFile) {
    return undefined;
  }
  if (sourceFile.hasWriter()) {
    throw new StillWritten();
  }
  const { status } = sourceFile;
  // Through a bind mount, or another address of one cluster, a source can be the archive's only copy.
  if (status.links === 1 && isUnchanged(status, twinFile.status)) {
    throw new Error(`${source.name} is the archive's own file`);
  }
  if (status.lengthBytes !== twinFile.status.lengthBytes) {
    return undefined;
  }
  let start = 0;
  for await (const chunk of chunksOf(sourceFile)) {
    if (!chunk.equals(await twinFile.read({ start, end: start + chunk.length }))) {
      return undefined;
    }
    start += chunk.length;
    await pace.step();
  }
  return status;
}

function throwGone({ name }: Place): never {
  throw Object.assign(new Error(`${name} is no longer there`), { code: 'ENOENT' });
}
