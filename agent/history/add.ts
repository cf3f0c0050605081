/** Imports files, flat directories and Hadoop's dated trees. */
import fs from 'node:fs';
import path from 'node:path';
import { UsageError } from '../config/usage-error.js';
import { Closer } from '../linux/file.js';
import { Pace } from '../linux/pace.js';
import type { HistorySettings } from '../model/history-settings.js';
import { messageOf } from '../text/errors.js';
import { createArchive, openArchive, stampFormat, type Waiting, waitForLock } from './archive.js';
import { Intake, type IntakeOptions } from './intake.js';
import { currentDate, listDays } from './layout.js';
import { findGroups, type Group, type Source } from './sources.js';
import { Writer } from './writer.js';

/** Hadoop's deepest tree has six levels. */
const MAX_DEPTH = 16;

export interface AddOptions extends Omit<IntakeOptions, 'pace'>, Waiting {
  dryRun?: boolean;
}

export interface AddResult {
  added: number;
  /** Jobs that the archive already had. */
  present: number;
  earliestDate: string | undefined;
}

export async function addHistory(settings: HistorySettings, paths: string[], options: AddOptions): Promise<AddResult> {
  const sources = sourcesOf(paths, settings.done, options);
  const pace = new Pace(options.signal);
  const closer = new Closer();
  try {
    const writes = !options.dryRun && sources.length > 0;
    const done = closer.add(writes ? createArchive(settings.done) : openArchive(settings.done));
    let writer: Writer | undefined;
    if (done && writes) {
      await waitForLock(done, options);
      stampFormat(done);
      writer = closer.add(new Writer(done, settings, options.nowMs, pace));
      await writer.settle();
    }
    const groups: Group[][] = [];
    for (const source of sources) {
      groups.push(await findGroups(source, { ...options, done: done?.self(), pace }));
    }
    const today = currentDate(done ? listDays(done) : [], options.nowMs);
    const intake = closer.add(new Intake(done, writer, today, { ...options, pace }));
    await intake.take(groups.flat());
    await writer?.settle();
    return { added: intake.added, present: intake.present, earliestDate: intake.earliestDate };
  } finally {
    closer.close();
  }
}

/** Files are gathered by directory, so that each is listed once, and what another path covers is dropped. */
function sourcesOf(paths: string[], donePath: string, options: AddOptions): Source[] {
  const done = fs.existsSync(donePath) ? fs.realpathSync(donePath) : donePath;
  const trees = new Set<string>();
  const files = new Map<string, Set<string>>();
  for (const given of paths) {
    let place: { root: string; name?: string };
    try {
      place = locate(given);
    } catch (error) {
      // The other paths go on: this one may be what an interrupted run of the same command has moved.
      options.leave({ kind: 'failed', path: given, reason: messageOf(error), files: 1 });
      continue;
    }
    const { root, name } = place;
    if (isWithin(done, root)) {
      throw new UsageError(`${given} is in the archive already; name a path outside ${done}`);
    }
    if (name === undefined) {
      trees.add(root);
    } else {
      files.set(root, (files.get(root) ?? new Set<string>()).add(name));
    }
  }
  const isCovered = (directory: string): boolean =>
    trees.has(directory) || (directory !== '/' && isCovered(path.dirname(directory)));
  return [
    ...[...trees]
      .filter((root) => root === '/' || !isCovered(path.dirname(root)))
      .map((root) => ({ root, depth: MAX_DEPTH })),
    ...[...files].filter(([root]) => !isCovered(root)).map(([root, only]) => ({ root, depth: 0, only })),
  ];
}

function locate(given: string): { root: string; name?: string } {
  if (fs.statSync(given).isDirectory()) {
    return { root: fs.realpathSync(given) };
  }
  return { root: fs.realpathSync(path.dirname(given)), name: path.basename(given) };
}

function isWithin(directory: string, other: string): boolean {
  return `${other}/`.startsWith(`${directory}/`);
}
