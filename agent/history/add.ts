/** Imports files, flat directories and Hadoop's dated trees. */
import fs from 'node:fs';
import path from 'node:path';
import { isOnHdfs, isWithin, normalizeLocation, parentOf } from '../config/history-location.js';
import { UsageError } from '../config/usage-error.js';
import { Pace } from '../linux/pace.js';
import { codeOf } from '../linux/sys.js';
import type { HistorySettings } from '../model/history-settings.js';
import { messageOf } from '../text/errors.js';
import { createArchive, openArchive, stampFormat, type Waiting, waitForLock } from './archive.js';
import { isRolling } from './file-names.js';
import { takeIn } from './intake.js';
import { type IntakeOptions, IntakeRun } from './intake-run.js';
import { currentDate, listDays } from './layout.js';
import { FoundFiles, type Source, SourceFolders } from './sources.js';
import { ownStatus, StorageFailure } from './storage/folder.js';
import { type Access, openFolder } from './storage/open.js';
import { widthAmong } from './together.js';
import { Writer } from './writer.js';

/** Hadoop's deepest tree has six levels. */
const MAX_DEPTH = 16;

export interface AddOptions
  extends Pick<IntakeOptions, 'nowMs' | 'byFinishDate' | 'leave' | 'onProgress' | 'onPlanned' | 'onUnreadable'>,
    Waiting {
  copy?: boolean;
  dryRun?: boolean;
}

export interface AddResult {
  added: number;
  /** Jobs that the archive already had. */
  present: number;
  earliestDate: string | undefined;
}

/** A directory to take all of, or with `name` one job's file in it. */
interface Target {
  root: string;
  name?: string;
}

export async function addHistory(settings: HistorySettings, paths: string[], options: AddOptions): Promise<AddResult> {
  const { signal, nowMs } = options;
  const access = { hdfs: settings.hdfs, signal };
  const sources = sourcesOf(await locateAll(paths, settings.done, access, options));
  const pace = new Pace(signal);
  const writes = !options.dryRun && sources.length > 0;
  using done = await (writes ? createArchive : openArchive)(settings, signal);
  await using lock = done && writes ? await waitForLock(done, options) : undefined;
  using writer = done && lock ? await Writer.start(done, settings, nowMs, pace) : undefined;
  if (writer) {
    await stampFormat(writer.done);
    await writer.settle();
  }

  using folders = new SourceFolders(access);
  const found = new FoundFiles({
    folders,
    pace,
    done: done && (await ownStatus(done)),
    leave: (left) => options.leave(left),
  });
  for (const source of sources) {
    await found.addSource(source);
  }
  const width = widthAmong([settings.done, ...sources.map(({ root }) => root)]);
  const run = new IntakeRun({ ...options, pace, folders, width, keepsOriginals: () => options.copy === true });
  const today = currentDate(done ? await listDays(done) : [], nowMs);
  await takeIn(run, found.groups(), found.length, { done, writer, today });
  await writer?.settle();
  return { added: run.added, present: run.present, earliestDate: run.earliestDate };
}

/** A local path with its links resolved. Bad usage for a filesystem that we cannot reach. */
export function resolveLocation(given: string): string {
  try {
    const location = normalizeLocation(given, (local) => path.resolve(local));
    return isOnHdfs(location) || !fs.existsSync(location) ? location : fs.realpathSync(location);
  } catch (error) {
    throw new UsageError(messageOf(error));
  }
}

async function locateAll(paths: string[], done: string, access: Access, options: AddOptions): Promise<Target[]> {
  const archive = resolveLocation(done);
  const targets: Target[] = [];
  for (const given of paths) {
    try {
      const target = await locate(given, access);
      if (isWithin(archive, target.root)) {
        throw new UsageError(`${given} is in the archive already; name a path outside ${archive}`);
      }
      targets.push(target);
    } catch (error) {
      access.signal?.throwIfAborted();
      if (error instanceof UsageError || error instanceof StorageFailure) {
        throw error;
      }
      // The other paths go on: this one may be what an interrupted run of the same command has moved.
      options.leave({ kind: 'failed', path: given, reason: messageOf(error), files: 1 });
    }
  }
  return targets;
}

async function locate(given: string, access: Access): Promise<Target> {
  const location = resolveLocation(given);
  const name = path.basename(location);
  try {
    using folder = await openFolder(location, access);
    if (!folder) {
      throw new Error('ENOENT: there is no such file or directory');
    }
    return isRolling(name) ? { root: parentOf(location), name } : { root: location };
  } catch (error) {
    if (codeOf(error) !== 'ENOTDIR') {
      throw error;
    }
  }
  // By the name that was given, so that a link to a file is left as any link is.
  const file = normalizeLocation(given, (local) => path.resolve(local));
  return { root: resolveLocation(parentOf(file)), name: path.basename(file) };
}

/** Files are gathered by directory, so that each is listed once, and what another path covers is dropped. */
function sourcesOf(targets: Target[]): Source[] {
  const trees = new Set<string>();
  const files = new Map<string, Set<string>>();
  for (const { root, name } of targets) {
    if (name === undefined) {
      trees.add(root);
    } else {
      files.set(root, (files.get(root) ?? new Set<string>()).add(name));
    }
  }
  const isBelowTree = (directory: string): boolean => {
    const parent = parentOf(directory);
    return parent !== directory && (trees.has(parent) || isBelowTree(parent));
  };
  const isShallow = (relative: string): boolean => relative.split('/').length <= MAX_DEPTH;
  const topTrees = [...trees].filter((root) => !isBelowTree(root));
  const uncovered = [...files].filter(([root]) => !trees.has(root) && !isBelowTree(root));
  return [
    ...topTrees.map((root) => ({ root, looksIn: isShallow })),
    ...uncovered.map(([root, only]) => ({ root, looksIn: () => false, only })),
  ];
}
