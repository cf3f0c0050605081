import fs from 'node:fs';
import { variablesOf } from '../../events/hooks/deliver.js';
import { findProgram } from '../../linux/own-tree.js';
import { findAccount } from '../../linux/users.js';
import type { Hook } from '../../model/config.js';
import { error, type Finding, ok, warning } from './finding.js';

export function checkHook(hook: Hook, position: number): Finding[] {
  const check = `hooks[${position}]`;
  const findings = variablesOf(hook)
    .filter((name) => !process.env[name])
    .map((name) =>
      warning(
        check,
        `the environment variable ${name} is not set here`,
        'Set it for the agent; the service reads /etc/tasklogs/environment.',
      ),
    );
  const [name] = hook.exec ?? [];
  const program = name === undefined ? undefined : findProgram(name);
  if (name !== undefined && !program) {
    findings.push(error(check, `${name} is missing or not executable`, 'Correct the path, or run chmod +x on it.'));
  }
  const stat = program === undefined ? undefined : fs.statSync(program);
  if (stat && hook.user === undefined && (stat.mode & 0o002 || (stat.uid !== 0 && stat.uid !== process.geteuid?.()))) {
    findings.push(
      warning(
        check,
        `another user can change ${program ?? ''}, which runs as the agent's`,
        'Make it root\'s alone, or give the hook a "user".',
      ),
    );
  }
  if (hook.user !== undefined && !findAccount(hook.user)) {
    findings.push(error(check, `there is no user ${hook.user}`, 'Create the user, or correct the name.'));
  }
  return findings.length > 0 ? findings : [ok(check, `for ${hook.on.join(', ')}`)];
}
