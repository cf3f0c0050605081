import type { Config } from '../model/config.js';
import { findTask, type Match, type Survey, survey } from '../reports/survey.js';

/** Throws if the task is not on disk. */
export async function namedTask(config: Config, name: string): Promise<{ surveyed: Survey; match: Match }> {
  const surveyed = await survey(config, name);
  const match = findTask(surveyed, name);
  if (match) {
    return { surveyed, match };
  }
  const problems = [...surveyed.roots.problems.values()].map(({ message }) => `\n${message}`).join('');
  throw new Error(`there is no task called ${name}; "tasklogs explain" says if it was removed${problems}`);
}
