/* Which of the clients' records a network link encrypts a second time; see docs/security.md. */
#pragma once

enum sealing { SEAL_ALL, SEAL_NEEDED, SEAL_NOTHING };
