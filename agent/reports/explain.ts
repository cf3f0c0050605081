/** Which settings apply to a task and from where, what was done to it, and when it will go. */
import { fileSchema } from '../config/schema.js';
import { readJournal } from '../events/journal.js';
import type { AgentEvent } from '../model/event.js';
import { formatSetting, resolveSettings, SETTING_NAMES } from '../policy/settings.js';
import { formatBytes, formatDuration, formatTime } from '../text/format.js';
import { printable } from '../text/printable.js';
import type { Match, Survey } from './survey.js';
import { describeState, reportTask, type TaskReport, whyLeft } from './task-report.js';

const MAX_EVENTS = 200;
const NODE_DEFAULTS = fileSchema.parse({}).node;

export interface Explanation extends Partial<TaskReport> {
  task: string;
  summary: string;
  settings: { name: string; value: string; source: string }[];
  /** What the job asked for and did not get. */
  refusals: string[];
  events: AgentEvent[];
}

/** Undefined if neither the disk nor the journal knows the task. */
export async function explain(
  surveyed: Survey,
  name: string,
  match: Match | undefined,
): Promise<Explanation | undefined> {
  const { config, nowMs } = surveyed;
  const events = await eventsOf(config.stateDir, name, match);
  const last = events.findLast(({ dryRun }) => !dryRun) ?? events.at(-1);
  const who = match?.task.who ?? (last && { id: last.task ?? name, user: last.user ?? '', job: last.job });
  if (!who) {
    return undefined;
  }

  const kind = /^attempt_.*_m_/.test(who.id) ? 'map' : /^attempt_.*_r_/.test(who.id) ? 'reduce' : undefined;
  const { settings, sources, refusals } = resolveSettings(config, { kind, ...who });
  const rows = [
    ...SETTING_NAMES.map((setting) => ({
      name: setting,
      value: formatSetting(settings, setting),
      source: sources[setting],
    })),
    ...(['retainFor', 'guaranteeFor'] as const).map((key) => ({
      name: key,
      value: formatDuration(config.node[key]),
      source: config.node[key] === NODE_DEFAULTS[key] ? 'default' : `node.${key}`,
    })),
  ];
  const report = match
    ? { ...reportTask(match.task, surveyed), summary: whyLeft(match.task, config, nowMs) }
    : { task: who.id, job: who.job, user: who.user, path: last?.path, state: 'gone' as const, summary: whyGone(last) };
  const kill = events.findLast(({ type, dryRun }) => type === 'task.killed' && !dryRun);
  const killed = kill ? `it was killed at ${formatTime(Date.parse(kill.time))}: ${kill.reason}; ` : '';
  return { ...report, summary: killed + report.summary, settings: rows, refusals, events };
}

async function eventsOf(stateDir: string, name: string, match: Match | undefined): Promise<AgentEvent[]> {
  const wanted = name.replace(/\/+$/, '');
  const isAbout = ({ task = '', path = '', attempts = [] }: AgentEvent): boolean =>
    match
      ? path === match.task.path
      : [task, printable(task), path, ...attempts].includes(wanted) ||
        (wanted.includes('/') && path.endsWith(`/${wanted}`));
  // The longest run of characters that JSON leaves as they are, and that no escape in a printed name is part of.
  const [containing] = (match?.task.home.name ?? wanted)
    .split(/\\[xu][\dA-F]+|[^\w.-]/)
    .sort((a, b) => b.length - a.length);
  const events: AgentEvent[] = [];
  for await (const event of readJournal(stateDir, { containing })) {
    if (isAbout(event) && events.push(event) > MAX_EVENTS) {
      events.shift();
    }
  }
  return events;
}

function whyGone(last: AgentEvent | undefined): string {
  if (!last || last.dryRun || (last.type !== 'logs.retired' && last.type !== 'logs.evicted')) {
    return 'it is gone, and the journal has no record that this agent removed it';
  }
  const how = last.type === 'logs.retired' ? 'retired' : 'evicted';
  return `it was ${how} at ${formatTime(Date.parse(last.time))}, which freed ${formatBytes(last.freedBytes ?? 0)}: ${last.reason}`;
}

/** Labels and values, for people. */
export function factsOf(report: Explanation): [string, string][] {
  const {
    state = 'gone',
    sealed = false,
    held,
    sizeBytes = 0,
    limitBytes,
    cpuPercent,
    memoryBytes = 0,
    attempts = 1,
  } = report;
  const time = (iso: string | undefined): string | undefined => iso && formatTime(Date.parse(iso));
  const afterEnd = (setting: string): string | undefined =>
    state === 'running'
      ? `${report.settings.find(({ name }) => name === setting)?.value ?? ''} after it ends`
      : undefined;
  return Object.entries({
    State: describeState({ state, sealed, held }),
    User: report.user,
    Job: report.job,
    Path: report.path,
    Attempts: attempts > 1 ? `${attempts}, in one JVM` : undefined,
    Size: limitBytes === undefined ? undefined : `${formatBytes(sizeBytes)}; the limit is ${formatBytes(limitBytes)}`,
    Processes: cpuPercent === undefined ? undefined : `${cpuPercent}% CPU, ${formatBytes(memoryBytes)}`,
    Held: held,
    Finished: time(report.finishedAt),
    'Guaranteed until': time(report.guaranteedUntil) ?? afterEnd('guaranteeFor'),
    Expires: time(report.expiresAt) ?? afterEnd('retainFor')?.replace(/^off.*/, 'never'),
  }).flatMap(([label, value]) => (value ? [[label, value]] : []));
}
