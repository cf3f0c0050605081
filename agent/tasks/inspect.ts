/** The only judge of who a task is, whether it runs, and how large it is. Passes, the guard and reports all ask here. */
import { isDeepStrictEqual } from 'node:util';
import { enterParent } from '../layouts/places.js';
import { uidsOf } from '../linux/proc.js';
import { codeOf } from '../linux/sys.js';
import type { Claim, Layout } from '../model/layout.js';
import type { Measurement, Place } from '../model/measurement.js';
import { ANY_BIRTH, type TaskRecord } from '../model/record.js';
import { type Address, type LimitedBytes, pathOf, type Task, type TaskId } from '../model/task.js';
import { isSealed, workLeft } from '../policy/lifetime.js';
import { leftForNextRun, limitedBytes } from '../policy/limits.js';
import { NO_SIZES, sizesOf } from '../policy/sizes.js';
import { messageOf } from '../text/errors.js';
import { checkIndexes, laterAttempts, MAX_ATTEMPTS } from './attempts.js';
import type { Context } from './context.js';
import { learnFacts } from './facts.js';
import { finishTime } from './finish-time.js';
import { holdOn, identityOf } from './identity.js';
import { admitLogs, newEvidence, withEvidence } from './logs.js';
import { emptyMeasurement } from './measure.js';
import { hasWriter } from './open.js';
import { claimsOn } from './proof.js';
import { continueRun, toldToThisRun, writtenByOthers } from './runs.js';
import { type Hints, measureTask } from './task-files.js';
import { findWatchedLogs, isWatched } from './unseen.js';

/** A sealed task this old is not asked about writers when it is only counted. Every action asks again. */
const TRUST_SEAL_AFTER_MS = 600_000;

export interface Question extends Pick<Hints, 'capped' | 'descriptors'> {
  readonly address: Address;
  readonly record?: TaskRecord;
  /** Something is to be done on the answer, or a process has been seen in the task: nothing is taken on trust. */
  readonly thorough?: boolean;
  /** Its files keep growing, though nobody is ever caught with one open. */
  readonly isGrowing?: boolean;
}

export interface Inspection {
  readonly task: Task;
  /** The very object that was given, unless something has been learned. */
  readonly record: TaskRecord | undefined;
  /** The first attempt of the reused JVM that this directory turns out to be part of. */
  readonly joins?: string;
  /** It counts as running only because its files grow. */
  readonly isOnlyGrowing?: boolean;
  readonly places: readonly Place[];
  readonly measured: Measurement;
  readonly claims: readonly Claim[];
}

/** What has been found on disk and in /proc, before it is judged. */
interface Evidence extends Pick<Inspection, 'places' | 'measured' | 'claims' | 'record' | 'isOnlyGrowing'> {
  readonly layout: Layout;
  readonly id: TaskId;
  readonly descriptors: string[];
  readonly isRunning: boolean;
}

/** Undefined only if the task is gone. One that cannot be read is `unknown`. */
export function inspect(context: Context, question: Question): Inspection | undefined {
  try {
    const inspection = inspectOnce(context, question);
    const members = inspection && moreAttempts(inspection, question);
    return members ? inspectOnce(context, { ...question, address: { ...question.address, members } }) : inspection;
  } catch (error) {
    return unknown(context, question, messageOf(error));
  }
}

function inspectOnce(context: Context, question: Question): Inspection | undefined {
  const evidence = gather(context, question);
  if (!evidence) {
    return undefined;
  }
  const { layout, id, places, measured, claims, isRunning } = evidence;
  const facts = learnFacts(context, evidence);
  const who = identityOf(layout, id, facts, ownerOf(evidence));
  const settings = context.settingsFor(who);
  const shown = isRunning ? newEvidence(measured, claims, settings.fileLimit) : [];
  admitLogs(measured, shown);

  const attempts = layout.parseIndex ? Math.min(measured.parts.length, MAX_ATTEMPTS) : 1;
  const watchOnly = places.some(isWatched);
  const sizes = sizesOf(measured, settings, attempts);
  const canComeBack = layout.canComeBack(who);
  const sealed = !watchOnly && isSealed(measured.files);
  const nowMs = context.clock.wallMs();
  const { finishedAtMs, seenMs } = finishTime(measured, evidence.record, context.setup.jumps, nowMs);
  const isFinished = !isRunning && nowMs - finishedAtMs >= context.config.timing.finishedAfter;
  // Spark's directories outlive their logs, and a task that is only watched is nothing without its processes.
  if (watchOnly ? !isRunning : isFinished && layout.shape !== 'directory' && measured.files.length === 0) {
    return undefined;
  }
  const { joins, problem } = layout.parseIndex ? checkIndexes(measured, { isFinished, isSealed: sealed }) : {};
  const common = {
    id,
    who,
    settings,
    attempts,
    isFiles: layout.shape === 'files',
    sealed,
    canComeBack,
    watchOnly,
    held: watchOnly ? undefined : holdOn(context, layout, id),
    problem: problem ?? measured.overflow,
    ...sizes,
    ...workLeft(measured, { settings, attempts, canComeBack }),
  };

  // A count that was cut short says nothing of what has been left.
  const isPartial = question.capped === true && measured.overflow !== undefined;
  const left = isPartial ? evidence.record?.left : leftForNextRun(common);
  const run = isRunning ? runOf(evidence, limitedBytes(common), isPartial) : undefined;
  const told = isFinished ? undefined : toldToThisRun(evidence.record?.told, claims);
  const record = updated(evidence, {
    seenMs: isRunning ? nowMs : seenMs,
    emptiedMs: isRunning ? undefined : evidence.record?.emptiedMs,
    // What the files of a sealed task say, they will say again.
    facts: sealed && !evidence.record?.facts ? undefined : facts,
    logs: withEvidence(evidence.record?.logs, shown),
    descriptors: evidence.descriptors.length > 0 ? evidence.descriptors : undefined,
    left: canComeBack && !watchOnly ? left : undefined,
    run,
    told,
  });
  const processes = [...new Map(claims.map(({ process: { pid, startTicks } }) => [pid, { pid, startTicks }])).values()];
  const task: Task = isRunning
    ? { ...common, state: 'running', processes, guard: told?.state ?? 'watching', inherited: run?.inherited }
    : { ...common, state: isFinished ? 'finished' : 'ending', finishedAtMs };
  return { task, record, joins, places, measured, claims, isOnlyGrowing: evidence.isOnlyGrowing };
}

function gather(context: Context, question: Question): Evidence | undefined {
  const { address, capped } = question;
  const { processes } = context;
  const places = context.placesOf(address);
  const [home] = places as [Place];
  const { layout } = home;
  const hints = {
    capped,
    logs: question.record?.logs,
    descriptors: [...(question.record?.descriptors ?? []), ...(question.descriptors ?? [])],
  };
  let found = isWatched(home)
    ? measureTask(places, { open: findWatchedLogs(home, processes) })
    : measureTask(places, hints);
  if (found.measured.parts.length === 0) {
    return undefined;
  }
  const record = isAbout(question.record, found.measured) ? question.record : undefined;
  if (question.record?.logs && !record) {
    found = measureTask(places, { ...hints, logs: undefined });
  }

  let isWritten: boolean | undefined;
  const askAboutWriters = (): boolean => {
    isWritten ??= hasWriterAsFarAsKnown(context, found.measured, record);
    return isWritten;
  };
  const isPlainlyOver =
    !question.thorough &&
    !record?.run &&
    context.clock.wallMs() - found.measured.modifiedMs > TRUST_SEAL_AFTER_MS &&
    found.descriptors.length === 0 &&
    isSealed(found.measured.files);
  let claims = isPlainlyOver ? [] : claimsOn(found.measured, processes, askAboutWriters);
  const job = claims[0] && !isWatched(home) ? layout.jobs?.jobOf(claims[0].process, processes) : undefined;
  if (job !== undefined) {
    found = measureTask(places, { ...hints, descriptors: [], open: layout.jobs?.outputsOf(job, processes) });
    claims = claimsOn(found.measured, processes, askAboutWriters);
  }
  const isSeenRunning = claims.length > 0 || (!isPlainlyOver && askAboutWriters());
  const isOnlyGrowing = !isSeenRunning && question.isGrowing === true;
  const id = { ...address, members: membersOf(address, found.measured), born: bornOf(layout, found.measured, record) };
  return { layout, id, places, ...found, claims, record, isRunning: isSeenRunning || isOnlyGrowing, isOnlyGrowing };
}

/** Only a file's owner and root may ask the kernel. A report by anyone else goes by the agent's last word. */
function hasWriterAsFarAsKnown(context: Context, { files }: Measurement, record: TaskRecord | undefined): boolean {
  try {
    return hasWriter(files);
  } catch (error) {
    if (context.setup.mode === 'report' && codeOf(error) === 'EACCES') {
      return record?.run !== undefined;
    }
    throw error;
  }
}

function runOf({ record, claims, places }: Evidence, now: LimitedBytes, isPartial: boolean): TaskRecord['run'] {
  const run = continueRun(record, claims, isPartial ? { ...now, allFilesLimit: Infinity } : now);
  // Before its first write, a descriptor for appending is at position 0.
  const isFirstSight = places.some(isWatched) && !run.inherited && now.allFilesLimit > 0;
  // Other jobs, also on other nodes, may append to a job's file at any time.
  const isJob = places[0]?.layout.jobs !== undefined && claims[0]?.proof === 'scheduler';
  return isFirstSight || isJob ? { ...run, inherited: writtenByOthers(claims, now, run.inherited) } : run;
}

/** A reused JVM's limits grow with its attempts, and each keeps a tail of its own. */
function moreAttempts({ task, places: [first] }: Inspection, { thorough }: Question): string[] | undefined {
  const isLarge = task.largestLogBytes > Math.min(task.settings.fileLimit / 4, task.settings.retainSize);
  const isLargeInAll = task.sizeBytes > task.settings.allFilesLimit / 4;
  if (!thorough || !first?.layout.parseIndex || task.state === 'finished' || !(isLarge || isLargeInAll)) {
    return undefined;
  }
  const known = task.id.members ?? [];
  const members = [...new Set([...known, ...laterAttempts(first)])];
  return members.length > known.length ? members : undefined;
}

function membersOf({ name, members }: Address, { parts, files }: Measurement): readonly string[] | undefined {
  const isFiles = parts[0]?.layout.shape === 'files';
  const present = new Set((isFiles ? files : parts).map((one) => one.name));
  const remaining = members?.filter((member) => present.has(member) && (isFiles || member !== name));
  return isFiles || remaining?.length ? remaining : undefined;
}

function isAbout(record: TaskRecord | undefined, { parts, home }: Measurement): boolean {
  const layout = parts[0]?.layout;
  // The directory may have been removed under a writer, and so be unable to say.
  const cannotTell = !home || layout?.peers !== undefined || layout?.shape === 'files';
  return cannotTell || record?.birthMs === ANY_BIRTH || record?.birthMs === home.birthMs;
}

/** A cut or a rotation gives a log another inode, so a task that is only files keeps the time at which it was first seen. */
function bornOf(layout: Layout, { home }: Measurement, record: TaskRecord | undefined): number {
  if (layout.peers || !layout.root.cleanup) {
    return 0;
  }
  return (layout.shape === 'files' || !home ? record?.birthMs : undefined) ?? home?.birthMs ?? 0;
}

function ownerOf({ measured, claims }: Evidence): number | undefined {
  return measured.home?.uid ?? (claims[0] && uidsOf(claims[0].process.pid)[0]);
}

function updated(
  { id, layout, record }: Evidence,
  fields: Omit<TaskRecord, 'path' | 'birthMs'>,
): TaskRecord | undefined {
  const entries = Object.entries<unknown>(fields).filter(([, value]) => value !== undefined);
  if (entries.length === 0 && !record) {
    return undefined;
  }
  const isFiles = layout.shape === 'files' ? { isFiles: true } : {};
  const next = { path: pathOf(id), birthMs: id.born, ...isFiles, ...Object.fromEntries(entries) };
  return isDeepStrictEqual(next, record) ? record : next;
}

/** Its settings are still worked out, from what can be seen from outside. */
function unknown(context: Context, { address, record }: Question, problem: string): Inspection {
  const layout = context.layouts.find(({ root }) => root.path === address.root);
  const home = layout && statFromOutside(layout, address);
  const facts = !home || home.birthMs === record?.birthMs ? record?.facts : undefined;
  const who = layout ? identityOf(layout, address, facts, home?.uid) : { id: address.name, user: '' };
  const flags = {
    isFiles: layout?.shape === 'files',
    sealed: false,
    canComeBack: true,
    watchOnly: false,
    needsCut: false,
    needsSeal: false,
    interrupted: false,
  };
  const id = { ...address, born: home?.birthMs ?? record?.birthMs ?? 0 };
  const task: Task = {
    ...NO_SIZES,
    ...flags,
    state: 'unknown',
    id,
    who,
    settings: context.settingsFor(who),
    attempts: 1,
    held: undefined,
    problem,
  };
  return { task, record, places: [], measured: emptyMeasurement(), claims: [] };
}

function statFromOutside(layout: Layout, { parent, name }: Address): Measurement['home'] {
  try {
    using dir = enterParent({ layout, parent });
    return dir?.stat(name);
  } catch {
    return undefined;
  }
}
