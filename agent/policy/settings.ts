import type { Config, JobSetting, Override, TaskSettings } from '../model/config.js';
import type { Identity } from '../model/task.js';
import { formatBytes, formatShare } from '../text/format.js';
import { matchesGlob } from '../text/glob.js';

export const DEFAULT_SETTINGS: TaskSettings = {
  fileLimit: 2 ** 30,
  allFilesLimit: 4 * 2 ** 30,
  warnAt: 0.8,
  onLimit: 'kill',
  retainSize: 16 * 2 ** 20,
  retainHead: 0,
};

export const SETTING_NAMES = Object.keys(DEFAULT_SETTINGS) as (keyof TaskSettings)[];

export interface Resolved {
  settings: TaskSettings;
  /** Where each value came from: `default`, a key of the configuration, or the job's own request. */
  sources: Record<keyof TaskSettings, string>;
  /** The job's requests that were not granted, each as a sentence for its owner. */
  refusals: string[];
}

/** Defaults, then `task`, `map` or `reduce`, each matching override, and last what the job asks for itself. */
export function resolveSettings(config: Config, who: Identity): Resolved {
  const settings = { ...DEFAULT_SETTINGS };
  const sources = Object.fromEntries(SETTING_NAMES.map((name) => [name, 'default'])) as Resolved['sources'];
  const apply = (section: string, values: Partial<TaskSettings>): void => {
    for (const name of SETTING_NAMES) {
      if (values[name] === undefined) {
        continue;
      }
      Object.assign(settings, { [name]: values[name] });
      sources[name] = `${section}.${name}`;
    }
  };
  apply('task', config.task);
  if (who.kind) {
    apply(who.kind, config[who.kind]);
  }
  config.overrides.forEach((override, position) => {
    if (applies(override, who)) {
      apply(`overrides[${position}]`, override);
    }
  });

  const refusals = who.unreadable ? [`${who.unreadable}, so it is ignored`] : [];
  const nodes = { ...settings };
  for (const { setting, source, bytes } of who.requests ?? []) {
    const asked = bytes === -1 ? Infinity : bytes;
    const ceiling = Math.max(nodes[setting], config.jobCeiling[setting] ?? 0);
    if (asked !== undefined && asked <= ceiling) {
      settings[setting] = asked;
      sources[setting] = `the job's ${source}`;
    } else {
      refusals.push(
        `${source} ${objection(setting, asked, ceiling)}, so ${setting} is ${formatBytes(settings[setting])}`,
      );
    }
  }
  return { settings, sources, refusals };
}

/** Equal for any two tasks that resolve alike, so that they can share one result. */
export function settingsKey(config: Config, who: Identity): string {
  const matches = config.overrides.map((override) => Number(applies(override, who))).join('');
  return `${who.kind ?? ''}${matches}${who.requests ? JSON.stringify(who.requests) : ''}${who.unreadable ?? ''}`;
}

export function formatSetting(settings: TaskSettings, name: keyof TaskSettings): string {
  if (name === 'onLimit') {
    return settings.onLimit;
  }
  return name === 'warnAt' ? formatShare(settings.warnAt) : formatBytes(settings[name]);
}

function applies({ user, job }: Override, who: Identity): boolean {
  if (user !== undefined && !matchesGlob(user, who.user)) {
    return false;
  }
  return job === undefined || [who.job, who.jobName].some((name) => name !== undefined && matchesGlob(job, name));
}

function objection(setting: JobSetting, asked: number | undefined, ceiling: number): string {
  if (asked === undefined) {
    return 'is not a size such as 512MiB';
  }
  const wish = asked === Infinity ? 'no limit' : formatBytes(asked);
  return `asks for ${wish}, above the ${formatBytes(ceiling)} that this node allows (jobCeiling.${setting})`;
}
