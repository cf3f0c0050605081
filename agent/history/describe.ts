/** From one job's files to its index entries. The writer, search and verify all use this, and so agree. */
import type { Dir } from '../linux/dir.js';
import { using } from '../linux/file.js';
import { codeOf } from '../linux/sys.js';
import { claimsInContent } from './content.js';
import { claimsInName, type FileName, parseFileName } from './file-names.js';
import { type Claims, type Entry, type Facts, isJob, type JobEntry, MAX_TIME_MS } from './job.js';

/**
 * The same files, of which the best history now has the facts. A tracker that restarts leaves several histories
 * for one job; the others are kept as companions.
 */
export function describeJob(dir: Dir, files: Entry[], readContent = readClaims): Entry[] {
  let conf: string | undefined;
  const entries = files.map(({ original, stored }): Entry => {
    const name = parseFileName(original);
    if (name?.kind === 'conf') {
      conf = stored;
    }
    return name?.kind === 'history'
      ? { original, stored, facts: factsOf(dir, stored, name, readContent) }
      : { original, stored };
  });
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
export function readClaims(dir: Dir, stored: string): Claims {
  try {
    return using(dir.openFile(stored), claimsInContent) ?? {};
  } catch (error) {
    if (codeOf(error) === 'EACCES') {
      return {};
    }
    throw error;
  }
}

function factsOf(dir: Dir, stored: string, name: FileName, readContent: typeof readClaims): Facts {
  const named = claimsInName(name);
  // "NA" is how Hadoop writes an empty field.
  const isWhole = named.status && named.finishMs && !named.nameIsCut && named.name !== 'NA';
  const read = isWhole ? {} : readContent(dir, stored);
  const submitMs = read.submitMs ?? named.submitMs;
  const finishMs = read.finishMs ?? named.finishMs;
  return {
    job: name.job,
    user: read.user ?? named.user ?? '',
    name: read.name ?? named.name ?? '',
    nameIsCut: read.name === undefined && named.nameIsCut === true,
    status: named.status ?? read.status ?? 'UNKNOWN',
    queue: read.queue ?? named.queue ?? '',
    tracker: name.host ?? '',
    submitMs,
    finishMs,
    timeMs: finishMs ?? submitMs ?? Math.min(Math.max(Math.floor(dir.stat(stored)?.mtimeMs ?? 0), 0), MAX_TIME_MS),
  };
}

function bestFirst(a: JobEntry, b: JobEntry): number {
  return (
    Number(a.facts.status === 'UNKNOWN') - Number(b.facts.status === 'UNKNOWN') ||
    b.facts.timeMs - a.facts.timeMs ||
    (a.original < b.original ? -1 : 1)
  );
}
