import { loadConfig } from '../config/load.js';
import { type Explanation, explain as explainTask, factsOf } from '../reports/explain.js';
import { findTask, survey } from '../reports/survey.js';
import { formatBytes, formatTime } from '../text/format.js';
import { type CommonOptions, print, printJson, printTable } from './output.js';
import { sampleUsage } from './status.js';

export async function explain(name: string, options: CommonOptions): Promise<void> {
  const surveyed = await survey(loadConfig(options.config), name);
  const match = findTask(surveyed, name);
  const found = await explainTask(surveyed, name, match);
  if (!found) {
    throw new Error(`there is no task called ${name}, on disk or in the journal`);
  }
  const explanation = { ...found, ...(match && (await sampleUsage(surveyed, [match.task])).get(match.task)) };
  if (options.json) {
    printJson(explanation);
  } else {
    printForPeople(explanation);
  }
}

function printForPeople(explanation: Explanation): void {
  print(`${explanation.task}: ${explanation.summary}.`, 'bold');
  print();
  printTable(['', ''], factsOf(explanation));
  print();
  printTable(
    ['SETTING', 'VALUE', 'FROM'],
    explanation.settings.map(({ name: setting, value, source }) => [setting, value, source]),
  );
  for (const refusal of explanation.refusals) {
    print(`${refusal}.`, 'yellow');
  }
  print();
  if (explanation.events.length === 0) {
    return print('The journal has no event about it.');
  }
  printTable(
    ['WHEN', 'EVENT', '>FREED', 'WHY'],
    explanation.events.map(({ time, type, dryRun, freedBytes, reason }) => [
      formatTime(Date.parse(time)),
      dryRun ? `${type} (dry run)` : type,
      freedBytes === undefined ? '' : formatBytes(freedBytes),
      reason,
    ]),
  );
}
