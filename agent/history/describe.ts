/** From one job's files to its index entries. The writer, search and verify all use this, and so agree. */
import { codeOf } from '../linux/sys.js';
import { claimsInName, type FileName, parseFileName } from './file-names.js';
import { claimsInHadoopHistory, type Depth } from './formats/content.js';
import { type Claims, type Entry, type Facts, isJob, type JobEntry, MAX_TIME_MS } from './job.js';
import { eventFilesOf, listMembers, NotAnEventLog } from './rolling.js';
import type { Folder } from './storage/folder.js';

/** A history in a folder. */
export interface History {
  folder: Folder;
  stored: string;
  /** What its original name says. */
  name: FileName;
}

/** `named` is what the history's name claims. */
export type ClaimReader = (history: History, depth: Depth, named: Claims) => Promise<Claims>;

/**
 * The same files, of which the best history now has the facts. A tracker that restarts leaves several histories
 * for one job; the others are kept as companions.
 */
export async function describeJob(folder: Folder, files: Entry[], read: ClaimReader = readClaims): Promise<Entry[]> {
  const entries: Entry[] = [];
  let conf: string | undefined;
  for (const { original, stored } of files) {
    const name = parseFileName(original);
    if (name?.kind === 'conf') {
      conf = stored;
    }
    const facts = name?.kind === 'history' ? await factsOf({ folder, stored, name }, read) : undefined;
    entries.push(facts ? { original, stored, facts } : { original, stored });
  }
  const [best, ...others] = entries.filter(isJob).sort(bestFirst);
  if (best) {
    best.conf = conf;
  }
  for (const other of others as Entry[]) {
    other.facts = undefined;
  }
  return entries;
}

/** Nothing if the file is gone, or is not the caller's to read: its name still tells something. */
export async function readClaims(history: History, depth: Depth): Promise<Claims> {
  try {
    return await readContent(history, depth);
  } catch (error) {
    if (codeOf(error) === 'ENOENT') {
      return {};
    }
    if (codeOf(error) === 'EACCES') {
      return { unreadable: 'permission denied' };
    }
    if (error instanceof NotAnEventLog) {
      return { unreadable: error.message };
    }
    throw error;
  }
}

export async function readContent({ folder, stored, name }: History, depth: Depth): Promise<Claims> {
  if (name.writer === 'spark') {
    const spark = await import('./formats/spark.js');
    return name.isRolling
      ? await spark.claimsInRollingLog(folder, stored)
      : await spark.claimsInEventLog(folder, stored);
  }
  using file = await folder.open(stored);
  return file ? await claimsInHadoopHistory(file, depth) : {};
}

async function factsOf(history: History, readHistory: ClaimReader): Promise<Facts> {
  const named = claimsInName(history.name);
  // "NA" is how Hadoop writes an empty field.
  const isComplete = named.status && named.finishMs && !named.nameIsCut && named.name !== 'NA';
  // Even a complete name may hold only the start of the job's: a site can set Hadoop's limit as low as it likes.
  const read: Claims = isComplete
    ? { name: (await readHistory(history, 'name', named)).name }
    : await readHistory(history, 'all', named);
  const submitMs = read.submitMs ?? named.submitMs;
  const finishMs = read.finishMs ?? named.finishMs;
  return {
    job: history.name.job,
    user: read.user ?? named.user ?? '',
    name: read.name ?? named.name ?? '',
    nameIsCut: read.name === undefined && named.nameIsCut === true,
    status: named.status ?? read.status ?? 'UNKNOWN',
    queue: read.queue ?? named.queue ?? '',
    tracker: history.name.host ?? '',
    submitMs,
    finishMs,
    timeMs: finishMs ?? submitMs ?? (await lastWrittenMs(history)),
  };
}

/** A directory's own mtime does not survive a copy. */
async function lastWrittenMs({ folder, stored, name }: History): Promise<number> {
  const members = name.isRolling ? await listMembers(folder, stored).catch(noMembers) : [];
  const last = eventFilesOf(members).at(-1) ?? members[0];
  const status = await folder.status(last === undefined ? stored : `${stored}/${last}`);
  return Math.min(Math.max(Math.floor(status?.mtimeMs ?? 0), 0), MAX_TIME_MS);
}

function noMembers(error: unknown): string[] {
  if (error instanceof NotAnEventLog || codeOf(error) === 'EACCES') {
    return [];
  }
  throw error;
}

function bestFirst(a: JobEntry, b: JobEntry): number {
  return (
    Number(a.facts.status === 'UNKNOWN') - Number(b.facts.status === 'UNKNOWN') ||
    b.facts.timeMs - a.facts.timeMs ||
    (a.original < b.original ? -1 : 1)
  );
}
