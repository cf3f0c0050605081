/** What a task's job says of itself, as far as it may speak for the task. */
import { isLog, type Measurement } from '../model/measurement.js';
import type { JobFacts } from '../model/task.js';
import type { Context } from './context.js';
import type { Evidence } from './evidence.js';
import { identityOf } from './identity.js';
import { factsForNewRun, isNewRun } from './runs.js';

export function learnFacts(context: Context, evidence: Evidence): JobFacts | undefined {
  const { layout, id, measured, claims, record, isRunning } = evidence;
  const owners = claims.length > 0 || record?.facts?.requests ? ownersOf(measured) : [];
  // In a directory that users share, anyone can write a file that belongs to the task by its name.
  const own = claims.filter(({ file }) => !file || owners.length < 2 || file.stat.uid === owners[0]);
  const learned = layout.learn(measured, own);
  const isRerun =
    isRunning && isNewRun(record, claims) && layout.canComeBack(identityOf(layout, id, record?.facts, undefined));
  const known = isRerun ? factsForNewRun(record?.facts, claims) : record?.facts;
  const facts = mergeFacts(known, learned, own.length > 0);
  return facts?.requests && owners.length > 1 ? withoutLowering(context, evidence, facts) : facts;
}

/** The users whose logs these are, from the oldest log's. Root's are a launcher's, or logrotate's. */
function ownersOf({ files }: Measurement): number[] {
  const logs = files.filter((file) => (isLog(file) || file.mayBeLog) && file.stat.uid > 0);
  return [...new Set(logs.sort((a, b) => a.stat.birthMs - b.stat.birthMs).map(({ stat }) => stat.uid))];
}

/** A process knows best. Without one, what was learned earlier beats what the job's remaining files say. */
function mergeFacts(known: JobFacts | undefined, learned: JobFacts, fromProcess: boolean): JobFacts | undefined {
  if (!known && Object.keys(learned).length === 0) {
    return undefined;
  }
  const sources = fromProcess ? [known, learned] : [learned, known];
  const entries = sources
    .flatMap((facts) => Object.entries<unknown>({ ...facts }))
    .filter(([, value]) => value !== undefined);
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

/** No user may ask for less on another's behalf. */
function withoutLowering(context: Context, { layout, id, measured }: Evidence, facts: JobFacts): JobFacts {
  const usual = context.settingsFor(identityOf(layout, id, { ...facts, requests: undefined }, measured.home?.uid));
  const requests = facts.requests?.filter(({ setting, bytes = -1 }) => bytes < 0 || bytes >= usual[setting]);
  return { ...facts, requests: requests?.length ? requests : undefined };
}
