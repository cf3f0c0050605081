import { loadConfig } from '../config/load.js';
import { type Finding, ok } from '../reports/doctor/finding.js';
import { testHooks } from '../reports/doctor/hook-checks.js';
import { checkNode } from '../reports/doctor/node-checks.js';
import { checkSettings, type Schedulers } from '../reports/doctor/settings-checks.js';
import { count } from '../text/format.js';
import { type Cell, type CommonOptions, print, printJson, printTable } from './output.js';

const COLOURS = { ok: 'green', warning: 'yellow', error: 'red' } as const;

export async function doctor(options: CommonOptions & Schedulers & { testHooks?: boolean }): Promise<void> {
  const config = loadConfig(options.config);
  const findings = [
    ok('configuration', `${config.file} is valid`),
    ...(await checkNode(config)),
    ...checkSettings(config, options),
    ...(options.testHooks ? await testHooks(config) : []),
  ];
  const number = (level: Finding['level']): number => findings.filter((finding) => finding.level === level).length;
  if (number('error') > 0) {
    process.exitCode = 1;
  }
  if (options.json) {
    findings.forEach(printJson);
    return;
  }
  printTable(
    ['', '', ''],
    findings.flatMap(({ level, check, message, advice }): Cell[][] => [
      [{ text: level, colour: COLOURS[level] }, check, message],
      ...(advice ? [['', '', advice]] : []),
    ]),
  );
  print();
  print(`${count(number('error'), 'error')}, ${count(number('warning'), 'warning')}.`);
}
