/** The only judge of who a task is, whether it runs, and how large it is. Passes, the guard and reports all ask here. */
import { enterParent } from '../layouts/places.js';
import { uidsOf } from '../linux/proc.js';
import type { Claim, Layout } from '../model/layout.js';
import { hasSameFiles, type Measurement, type Place } from '../model/measurement.js';
import type { TaskRecord } from '../model/record.js';
import { type Address, type EndedTask, hasEnded, type RunningTask, type Task } from '../model/task.js';
import { isSealed, workLeft } from '../policy/lifetime.js';
import { NO_SIZES, sizesOf } from '../policy/sizes.js';
import { messageOf } from '../text/errors.js';
import { checkIndexes, laterAttempts, MAX_ATTEMPTS } from './attempts.js';
import type { Context } from './context.js';
import { type Evidence, gather, type Question } from './evidence.js';
import { learnFacts } from './facts.js';
import { finishTime } from './finish-time.js';
import { holdOn, identityOf } from './identity.js';
import { admitLogs, newEvidence } from './logs.js';
import { emptyMeasurement } from './measure.js';
import { recordAfter } from './record.js';
import { isWatched } from './unseen.js';

export type { Question };

const MAX_TRIES = 6;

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

/** Undefined only if the task is gone. One that cannot be read is `unknown`. */
export function inspect(context: Context, question: Question): Inspection | undefined {
  try {
    const inspection = inspectUntilSure(context, question);
    const members = inspection && moreAttempts(inspection, question);
    return members ? inspectOnce(context, { ...question, address: { ...question.address, members } }) : inspection;
  } catch (error) {
    return unknown(context, question, messageOf(error));
  }
}

/** A writer that moves to a new log between the listing and the question about writers would seem to have ended. */
function inspectUntilSure(context: Context, question: Question): Inspection | undefined {
  let found = inspectOnce(context, question);
  // After a false end the writer counts as a new run, which is not charged for what the task already holds.
  const endMatters = (question.record?.run ?? found?.record?.left) !== undefined;
  for (let tries = 1; tries < MAX_TRIES && endMatters && found && hasEnded(found.task); tries++) {
    const before = found;
    found = inspectOnce(context, question);
    if (found && hasSameFiles(found.measured, before.measured)) {
      break;
    }
  }
  return found;
}

/** It runs for each of a million tasks, and spreading objects would take most of its time. So they are spelled out. */
function inspectOnce(context: Context, question: Question): Inspection | undefined {
  const evidence = gather(context, question);
  if (!evidence) {
    return undefined;
  }
  const { layout, id, places, measured, claims, isRunning, isOnlyGrowing } = evidence;
  const facts = learnFacts(context, evidence);
  const who = identityOf(layout, id, facts, ownerOf(evidence));
  const settings = context.settingsFor(who);
  const shown = isRunning ? newEvidence(measured, claims, settings.fileLimit) : [];
  admitLogs(measured, shown);

  const nowMs = context.clock.wallMs();
  const { finishedAtMs, seenMs } = finishTime(measured, evidence.record, context.setup.jumps, nowMs);
  const isFinished = !isRunning && nowMs - finishedAtMs >= context.config.timing.finishedAfter;
  const watchOnly = places.some(isWatched);
  // Spark's directories outlive their logs, and a task that is only watched is nothing without its processes.
  if (watchOnly ? !isRunning : isFinished && layout.shape !== 'directory' && measured.files.length === 0) {
    return undefined;
  }
  const attempts = layout.parseIndex ? Math.min(measured.parts.length, MAX_ATTEMPTS) : 1;
  const canComeBack = layout.canComeBack(who);
  const sealed = !watchOnly && isSealed(measured.files);
  const indexes = layout.parseIndex && checkIndexes(measured, { isFinished, isSealed: sealed });
  const sizes = sizesOf(measured, settings, attempts);
  const work = workLeft(measured, { settings, attempts, canComeBack });
  const ended: EndedTask = {
    state: isFinished ? 'finished' : 'ending',
    finishedAtMs,
    id,
    who,
    settings,
    attempts,
    isFiles: layout.shape === 'files',
    sealed,
    canComeBack,
    watchOnly,
    held: watchOnly ? undefined : holdOn(context, layout, id),
    problem: indexes?.problem ?? measured.overflow,
    usage: sizes.usage,
    sizeBytes: sizes.sizeBytes,
    largestLogBytes: sizes.largestLogBytes,
    largestLog: sizes.largestLog,
    largestOther: sizes.largestOther,
    bulkBytes: sizes.bulkBytes,
    hasHoles: sizes.hasHoles,
    needsCut: work.needsCut,
    needsSeal: work.needsSeal,
    interrupted: work.interrupted,
  };
  const isPartial = question.capped === true && measured.overflow !== undefined;
  const record = recordAfter(evidence, { task: ended, facts, shown, isPartial, seenMs: isRunning ? nowMs : seenMs });
  const task = isRunning ? asRunning(ended, claims, record) : ended;
  return { task, record, joins: indexes?.joins, places, measured, claims, isOnlyGrowing };
}

function asRunning(ended: EndedTask, claims: readonly Claim[], record: TaskRecord | undefined): RunningTask {
  const { finishedAtMs: _finishedAtMs, ...common } = ended;
  const processes = [...new Map(claims.map(({ process: { pid, startTicks } }) => [pid, { pid, startTicks }])).values()];
  const guard = record?.told?.state ?? 'watching';
  return { ...common, state: 'running', processes, guard, inherited: record?.run?.inherited };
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

function ownerOf({ measured, claims }: Evidence): number | undefined {
  return measured.home?.uid ?? (claims[0] && uidsOf(claims[0].process.pid)[0]);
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
