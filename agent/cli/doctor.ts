import { loadConfig } from '../config/load.js';
import { deliver } from '../events/hooks/deliver.js';
import { stamp } from '../events/stamp.js';
import type { Config } from '../model/config.js';
import { error, type Finding, ok } from '../reports/doctor/finding.js';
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

function testHooks({ hooks }: Config): Promise<Finding[]> {
  const reason = 'this is a test from "tasklogs doctor --test-hooks"; nothing has happened';
  return Promise.all(
    hooks.map(async (hook, position) => {
      const event = stamp({ type: hook.on[0] ?? 'task.killed', task: 'tasklogs-test', reason }, Date.now());
      const { failure } = await deliver(hook, { ...event, test: true }, hooks, new AbortController().signal);
      const check = `hooks[${position}]`;
      return failure
        ? error(check, `the test event was not delivered: ${failure}`, "Check the receiver, and the hook's settings.")
        : ok(check, 'the test event was delivered');
    }),
  );
}
